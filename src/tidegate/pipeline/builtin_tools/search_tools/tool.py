"""The tool `search_tools`: its definition, its arguments and its result."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.builtin_names import SEARCH_TOOLS
from tidegate.core.call import Call, Caller
from tidegate.core.text import pluralize, shorten
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object, encode
from tidegate.pipeline.builtin_tool import BuiltinTool
from tidegate.pipeline.builtin_tools.search_tools.searcher import ToolMatch, ToolSearcher
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot

DEFAULT_MATCHES, MAX_MATCHES = 5, 50
MAX_QUERY_LENGTH = 10_000
MAX_INSTRUCTIONS_LENGTH = 1_000
"""Characters of each server's instructions in a result."""

_MAX_SERVER_LIST_LENGTH = 600
_MAX_EXAMPLES = 3


class SearchTools(BuiltinTool):
    """Finds tools by a query, and gives their definitions with their servers' instructions."""

    name = SEARCH_TOOLS
    input_schema: ClassVar[Object] = {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "One task in plain words, or a tool's name."},
            "limit": {"type": "integer", "minimum": 1, "default": DEFAULT_MATCHES},
        },
        "required": ["query"],
    }
    is_search_only = True

    def __init__(self, pipeline: Pipeline) -> None:
        self._searcher = ToolSearcher(pipeline.upstreams, pipeline.background)

    def definition(self, snapshot: Snapshot, caller: Caller, tools: Sequence[CatalogEntry]) -> Object:
        self._searcher.on_listed(snapshot, caller)
        return {
            "name": self.name,
            "description": f"Finds tools and gives their schemas. {_summarize_tools(tools)}",
            "inputSchema": self.input_schema,
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }

    async def call(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        caller, arguments = ctx.call.caller, ctx.call.params.get("arguments") or {}
        query, limit = arguments.get("query"), arguments.get("limit")
        if type(query) is not str or not query.strip():
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, "Give a `query`: the task in a few words."))
        if len(query) > MAX_QUERY_LENGTH:
            advice = f"The `query` has over {MAX_QUERY_LENGTH:,} characters. A few words will do."
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, advice))
        if limit is not None and (type(limit) not in (int, float) or limit < 1 or limit % 1):
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, "`limit` must be a whole number, from 1."))
        found = await self._searcher.search(snapshot, caller, query, int(min(limit or DEFAULT_MATCHES, MAX_MATCHES)))
        return await _build_result(snapshot, ctx.call, found)


async def _build_result(snapshot: Snapshot, call: Call, found: Sequence[ToolMatch]) -> Object:
    caller, servers = call.caller, (match.server for match in found)
    by_server = {server.name: server.for_caller(caller).catalogs.instructions(caller.traits) for server in servers}
    texts = {name: shorten(entry.raw, MAX_INSTRUCTIONS_LENGTH) for name, entry in by_server.items() if entry.raw}
    # The result holds everything twice, as text and as structure. The best match is always kept, whatever its size.
    budget, unsent, sizes = snapshot.config.limits.max_output // 2, dict(texts), []
    for server, tool in found:
        sizes.append(len(encode([tool.public_definition, unsent.pop(server.name, "")])))
    kept = found[: max(sum(end <= budget for end in accumulate(sizes)), 1)]
    for server, tool in kept:
        if tool.pin.findings or by_server[server.name].findings:
            await snapshot.merged_catalog.taint_with_flagged(caller, call.conversation, server.name)
    structure: Object = {"tools": [match.tool.public_definition for match in kept]}
    names = [match.server.name for match in kept]
    if instructions := {name: texts[name] for name in names if name in texts}:
        structure["instructions"] = replace_lone_surrogates(instructions)
    if not found:
        structure["note"] = "No tool matches. Try other words."
    elif len(kept) < len(found):
        structure["note"] = "Further matches did not fit. Search with more exact words."
    content = [{"type": "text", "text": encode(structure).decode()}]
    return {"resultType": "complete", "content": content, "structuredContent": structure}


def _summarize_tools(tools: Sequence[CatalogEntry]) -> str:
    by_server: dict[str, list[CatalogEntry]] = {}
    for tool in tools:
        by_server.setdefault(tool.subject.server, []).append(tool)
    if not by_server:
        return "There are none just now."
    entries = [f"{server} ({_examples(own)})" for server, own in by_server.items()]
    if len(", ".join(entries)) > _MAX_SERVER_LIST_LENGTH:
        entries = sorted(by_server, key=lambda server: -len(by_server[server]))
    fitting = sum(end <= _MAX_SERVER_LIST_LENGTH + 2 for end in accumulate(len(entry) + 2 for entry in entries))
    more = [f"{len(entries) - fitting} more"] if entries[fitting:] else []
    return f"It knows {pluralize(len(tools), 'tool')}, of: {', '.join(entries[:fitting] + more)}."


def _examples(tools: Sequence[CatalogEntry]) -> str:
    names = [tool.public_name for tool in tools[:_MAX_EXAMPLES] if not tool.pin.findings]
    short = [name.partition("__")[2] or name for name in names]
    return ", ".join(short + ["…"] * (len(tools) > len(short)))
