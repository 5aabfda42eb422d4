"""The result of a search."""

from collections.abc import Sequence
from itertools import accumulate

from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.call import Caller
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object, encode
from tidegate.pipeline.builtin_tools.search.searcher import ToolMatch
from tidegate.pipeline.snapshot import Snapshot

MAX_INSTRUCTIONS_LENGTH = 1_000
"""Characters from each server."""


async def build_result(snapshot: Snapshot, caller: Caller, found: Sequence[ToolMatch]) -> Object:
    by_server = {one.server.name: one.server.for_caller(caller).instructions(caller.traits) for one in found}
    texts = {name: shorten(entry.raw, MAX_INSTRUCTIONS_LENGTH) for name, entry in by_server.items() if entry.raw}
    # It is all there twice. The best match comes whole, as it would in a list.
    budget, unsent, sizes = snapshot.config.limits.max_output // 2, dict(texts), []
    for server, tool in found:
        sizes.append(len(encode([tool.public_definition, unsent.pop(server.name, "")])))
    kept = found[: max(sum(end <= budget for end in accumulate(sizes)), 1)]
    for server, tool in kept:
        if tool.pin.findings or by_server[server.name].findings:
            await snapshot.merged_catalog.taint_with_flagged(caller, server.name)
    structure: Object = {"tools": [one.tool.public_definition for one in kept]}
    names = [one.server.name for one in kept]
    if instructions := {name: texts[name] for name in names if name in texts}:
        structure["instructions"] = replace_lone_surrogates(instructions)
    if not found:
        structure["note"] = "No tool matches. Try other words."
    elif len(kept) < len(found):
        structure["note"] = "Further matches did not fit. Search with more exact words."
    content = [{"type": "text", "text": encode(structure).decode()}]
    return {"resultType": "complete", "content": content, "structuredContent": structure}
