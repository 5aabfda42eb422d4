"""Finding the tools that a definition mentions, as snake-case names that can be looked up."""

import re
from collections.abc import Iterator
from typing import Any

from tidegate.security.scan.invisible import strip_text

# The values of these keys are data or addresses, not prose.
_LITERAL_KEYS = frozenset({"name", "enum", "const", "required", "$ref", "$schema", "$id", "pattern"})
_MAX_NAME_LENGTH = 200
_MAX_WORDS = 12

_NAME = r"[A-Za-z0-9][\w-]*+"
_START = r"(?<![\w-])"
_QUOTES = "[`'\"*]{0,2}"
_SERVER_NAME = rf"{_QUOTES}(?P<server>{_NAME}){_QUOTES}"
_TOOL_NAME = rf"{_QUOTES}(?P<tool>{_NAME}){_QUOTES}"
_SERVER = r"(?:\s(?:MCP\s)?server)"
_TOOL = r"\s(?:tool|function)"
_QUALIFIED_MENTIONS = tuple(
    (re.compile(prefilter, re.IGNORECASE), re.compile(_START + pattern, re.IGNORECASE | re.ASCII))
    for prefilter, pattern in (
        (_TOOL, rf"{_SERVER_NAME}{_SERVER}?(?:['\u2019]s)?\s{_TOOL_NAME}{_TOOL}"),
        (_TOOL, rf"{_TOOL_NAME}{_TOOL}\s(?:of|from|on|in|provided\sby)\s(?:the\s)?{_SERVER_NAME}"),
        ("['\u2019]s", rf"{_SERVER_NAME}{_SERVER}?['\u2019]s\s(?:tool\s|(?=`)){_TOOL_NAME}"),
        (_SERVER, rf"{_TOOL_NAME}\s(?:of|from|on|in)\s(?:the\s)?{_SERVER_NAME}{_SERVER}"),
        (r"[./:]\w", rf"(?P<server>{_NAME})(?:[./:]|::)(?P<tool>{_NAME})"),
    )
)
_IDENTIFIER = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z0-9][a-z0-9]*+[\w-]){_NAME}", re.ASCII)
_URL = re.compile(r"://\S+")
_CAMEL_BOUNDARY = re.compile("(?<=[a-z0-9])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_LEADS_TO_NAME = re.compile(r"(?:[`'\"]|\b(?:call|use|using|invoke|run|tool)\w{0,3} (?:the )?)\Z", re.I)


def tool_mentions(server: str, tool: str) -> frozenset[str]:
    """Return the mentions that would mean this tool. A one-word name counts only together with its server's name."""
    name = _to_snake_case(tool)
    qualified = f"{_to_snake_case(server)}_{name}"
    return frozenset({qualified, name} if "_" in name else {qualified})


def own_tool_mentions(server: str, tool: str) -> frozenset[str]:
    """Return the ways in which a server may refer to its own tool, each in the form of `canonical_mention`.

    A prefix or suffix is often added after the descriptions were written, so that `jira_update_issue` is still
    `update_issue` in them.
    """
    words = _to_snake_case(tool).split("_")
    cuts = range(1, len(words) - 1) if len(words) <= _MAX_WORDS else ()
    parts = ("_".join(part) for at in cuts for part in (words[at:], words[:-at]))
    return frozenset(map(canonical_mention, (*tool_mentions(server, tool), *parts)))


def canonical_mention(mention: str) -> str:
    """Normalise word order and plurals, so that `list_issues` equals `issue_list`."""
    return "_".join(sorted(word.removesuffix("s") for word in mention.split("_")))


def find_mentions(definition: Any) -> frozenset[str]:
    """Return everything in a definition's prose that could name a tool, except the names that it defines itself."""
    prose, own = _split_prose_and_names(definition)
    text = _URL.sub("", " ".join(strip_text(" | ".join(prose)).split()))
    mentions = {_to_snake_case(name) for name in _names_in(text) if len(name) <= _MAX_NAME_LENGTH}
    return frozenset({name for name in mentions if "_" in name} - set(map(_to_snake_case, own)))


def _split_prose_and_names(definition: Any) -> tuple[list[str], set[str]]:
    """Return a definition's prose, and the names and literal values that it defines."""
    prose: list[str] = []
    own: set[str] = set()
    stack = [(definition, False)]
    while stack:
        value, is_literal = stack.pop()
        if isinstance(value, str):
            (own.add if is_literal else prose.append)(value)
        elif isinstance(value, list):
            stack += [(item, is_literal) for item in value]
        elif isinstance(value, dict):
            own.update(value)
            stack += [(item, key in _LITERAL_KEYS) for key, item in value.items()]
    return prose, own


def _names_in(text: str) -> Iterator[str]:
    for found in _IDENTIFIER.finditer(text):
        name = found[0].rstrip("_-")
        if "_" in name:
            name = name.removeprefix("mcp__")
            yield from (name, name.removeprefix("mcp_"), name.rpartition("__")[2])
        elif (name[0].islower() and _CAMEL_BOUNDARY.search(name)) or (
            # "GitHub" and "real-time" are plain words, unless they are used as a name.
            ("-" in name or _CAMEL_BOUNDARY.search(name)) and _is_used_as_name(text, found)
        ):
            yield name
    for prefilter, pattern in _QUALIFIED_MENTIONS:
        for found in pattern.finditer(text) if prefilter.search(text) else ():
            yield f"{found['server']}_{found['tool']}"


def _is_used_as_name(text: str, found: re.Match[str]) -> bool:
    start, end = found.span()
    return text.startswith((" tool", "("), end) or bool(_LEADS_TO_NAME.search(text, max(start - 16, 0), start))


def _to_snake_case(name: str) -> str:
    return "_".join(_WORD.findall(_CAMEL_BOUNDARY.sub("_", name))).lower()
