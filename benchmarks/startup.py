"""Time from launch to the first answer and the first tool result, and memory when idle."""

import asyncio
import sys
import time
from pathlib import Path

from benchmarks.client import connect
from benchmarks.contenders import DIRECT, FASTMCP, TIDEGATE, Contender
from benchmarks.process import Server, new_folder, running
from benchmarks.report import Table
from benchmarks.workload import MODERN

CONTENDERS = {contender.name: contender for contender in (FASTMCP, TIDEGATE)}
ANSWER = "First HTTP answer, s"
MEMORY = "Idle RSS, MB"


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    tables = [Table("First run, with no data folder"), Table("Later run")]
    async with running(DIRECT) as upstream:
        for number in range(1, rounds + 1):
            print(f"Round {number} of {rounds}", file=sys.stderr)
            for name, contender in contenders.items():
                with new_folder() as folder:
                    for table in tables:
                        table.add(name, await measure(contender, upstream.port, folder, seconds))
    for table in tables:
        table.add_ratio("First answer / FastMCP's", ANSWER, FASTMCP.name)
        table.add_ratio("RSS / FastMCP's", MEMORY, FASTMCP.name)
    return tables


async def measure(contender: Contender, upstream: int, folder: Path, idle_seconds: float) -> dict[str, float]:
    with Server(contender, upstream, folder) as server:
        async with server.watched(idle_seconds):
            await server.answering()
            answered = time.perf_counter() - server.launched

            # One real call, so that work put off until first use shows in time and in memory.
            await server.ready()
            async with connect(server.port) as client:
                await client.greet(MODERN)
                await client.call(contender.tool)
            called = time.perf_counter() - server.launched

            await asyncio.sleep(idle_seconds)
            megabytes = server.resident_bytes() / 1e6
    return {ANSWER: answered, "First tool result, s": called, MEMORY: megabytes}
