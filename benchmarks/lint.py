"""How many real tools each lint of `tidegate inspect` flags, and how long a tool takes."""

import time
from collections import Counter

from benchmarks.report import Table
from benchmarks.scan import load, share
from tidegate.diagnostics.lint import lint_tool

CONTENDERS = {"lint_tool": lint_tool}


async def run(contenders: dict[str, object], rounds: int, seconds: float) -> list[Table]:
    # The data set was saved with a null for each field that a tool lacks.
    tools = [
        {field: value for field, value in tool.items() if value is not None}
        for server in load("real-tools.json")
        for tool in server["tools"]
    ]
    flagged, times = Table("Real tools flagged"), Table("CPU")
    for _ in range(rounds):
        began = time.process_time()
        codes = [{advice.code for advice in lint_tool(tool)} for tool in tools]
        times.add("lint_tool", {"A tool, ms": (time.process_time() - began) * 1e3 / len(tools)})
    for code, count in Counter(code for found in codes for code in found).most_common():
        flagged.add(code, share(count, len(tools)))
    return [flagged, times]
