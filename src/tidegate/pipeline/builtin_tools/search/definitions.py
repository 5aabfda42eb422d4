"""The two tools as a model sees them, and the arguments that they take."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.text import pluralize
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object

TOOL_NAMES = SEARCH_TOOLS, CALL_TOOLS = "search_tools", "call_tools"
DEFAULT_MATCHES, MAX_MATCHES = 5, 50
MAX_QUERY_LENGTH = 10_000
MAX_CALLS = 100
NOT_IN_A_BATCH = f"Call this one by itself, and not inside `{CALL_TOOLS}`."

_MAX_SERVER_LIST_LENGTH = 600
_MAX_EXAMPLES = 3
_SEARCH_SCHEMA: Object = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "One task in plain words, or a tool's name."},
        "limit": {"type": "integer", "minimum": 1, "default": DEFAULT_MATCHES},
    },
    "required": ["query"],
}
_CALL_SCHEMA: Object = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
    "required": ["name"],
}
_CALL_TOOLS_DEFINITION: Object = {
    "name": CALL_TOOLS,
    "description": f"Runs tools that {SEARCH_TOOLS} found, all at once, and gives their results "
    "in order. Put together only calls that do not depend on each other.",
    "inputSchema": {
        "type": "object",
        "properties": {"calls": {"type": "array", "items": _CALL_SCHEMA, "minItems": 1, "maxItems": MAX_CALLS}},
        "required": ["calls"],
    },
}


def tool_definitions(tools: Sequence[CatalogEntry]) -> list[Object]:
    search_tool = {
        "name": SEARCH_TOOLS,
        "description": f"Finds tools and gives their schemas. {_summarize_tools(tools)}",
        "inputSchema": _SEARCH_SCHEMA,
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    }
    return [search_tool, _CALL_TOOLS_DEFINITION]


def parse_search(arguments: Any) -> tuple[str, int]:
    given = arguments if type(arguments) is dict else {}
    query, limit = given.get("query"), given.get("limit")
    if type(query) is not str or not query.strip():
        raise _invalid("Give a `query`: the task in a few words.")
    if len(query) > MAX_QUERY_LENGTH:
        raise _invalid(f"The `query` has over {MAX_QUERY_LENGTH:,} characters. A few words will do.")
    if limit is not None and (type(limit) not in (int, float) or limit < 1 or limit % 1):
        raise _invalid("`limit` must be a whole number, from 1.")
    return query, int(min(limit or DEFAULT_MATCHES, MAX_MATCHES))


def parse_calls(arguments: Any) -> list[Any]:
    calls = arguments.get("calls") if type(arguments) is dict else None
    if type(calls) is not list or not calls:
        raise _invalid('No call was made. Give `calls`, like [{"name": "…", "arguments": {}}].')
    if len(calls) > MAX_CALLS:
        raise _invalid(f"No call was made. Give at most {MAX_CALLS} at a time.")
    return calls


def _invalid(advice: str) -> CallDenied:
    return CallDenied(Deny(Reason.INVALID_ARGUMENTS, advice))


def _summarize_tools(tools: Sequence[CatalogEntry]) -> str:
    by_server: dict[str, list[CatalogEntry]] = {}
    for tool in tools:
        by_server.setdefault(tool.subject.server, []).append(tool)
    if not by_server:
        return "There are none just now."
    entries = [f"{server} ({_examples(own)})" for server, own in by_server.items()]
    if len(", ".join(entries)) > _MAX_SERVER_LIST_LENGTH:
        entries = sorted(by_server, key=lambda server: -len(by_server[server]))
    fitting = sum(end <= _MAX_SERVER_LIST_LENGTH + 2 for end in accumulate(len(one) + 2 for one in entries))
    more = [f"{len(entries) - fitting} more"] if entries[fitting:] else []
    return f"It knows {pluralize(len(tools), 'tool')}, of: {', '.join(entries[:fitting] + more)}."


def _examples(tools: Sequence[CatalogEntry]) -> str:
    names = [one.public_name for one in tools[:_MAX_EXAMPLES] if not one.pin.findings]
    short = [name.partition("__")[2] or name for name in names]
    return ", ".join(short + ["…"] * (len(tools) > len(short)))
