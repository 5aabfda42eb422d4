"""The tools that a definition talks about, in a form that can be looked up."""

import re
from collections.abc import Iterator
from typing import Any

from tidegate.scan.invisible import stripped

# Their values are data or addresses, not prose.
_LITERALS = frozenset({"name", "enum", "const", "required", "$ref", "$schema", "$id", "pattern"})
_LONGEST_NAME = 200
_MOST_WORDS = 12

_NAME = r"[A-Za-z0-9][\w-]*+"
_START = r"(?<![\w-])"
_Q = "[`'\"*]{0,2}"
_OWNER = rf"{_Q}(?P<server>{_NAME}){_Q}"
_OWNED = rf"{_Q}(?P<tool>{_NAME}){_Q}"
_SERVER = r"(?:\s(?:MCP\s)?server)"
_TOOL = r"\s(?:tool|function)"
_OWNERSHIP = tuple(
    (re.compile(clue, re.IGNORECASE), re.compile(_START + pattern, re.IGNORECASE | re.ASCII))
    for clue, pattern in (
        (_TOOL, rf"{_OWNER}{_SERVER}?(?:['\u2019]s)?\s{_OWNED}{_TOOL}"),
        (_TOOL, rf"{_OWNED}{_TOOL}\s(?:of|from|on|in|provided\sby)\s(?:the\s)?{_OWNER}"),
        ("['\u2019]s", rf"{_OWNER}{_SERVER}?['\u2019]s\s(?:tool\s|(?=`)){_OWNED}"),
        (_SERVER, rf"{_OWNED}\s(?:of|from|on|in)\s(?:the\s)?{_OWNER}{_SERVER}"),
        (r"[./:]\w", rf"(?P<server>{_NAME})(?:[./:]|::)(?P<tool>{_NAME})"),
    )
)
_IDENTIFIER = re.compile(rf"(?<![A-Za-z0-9])(?=[A-Za-z0-9][a-z0-9]*+[\w-]){_NAME}", re.ASCII)
_URL = re.compile(r"://\S+")
_HUMP = re.compile("(?<=[a-z0-9])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_LEADS_TO_NAME = re.compile(
    r"(?:[`'\"]|\b(?:call|use|using|invoke|run|tool)\w{0,3} (?:the )?)\Z", re.I
)


def handles_of(server: str, tool: str) -> frozenset[str]:
    """The mentions that would mean this tool. A name of one word needs its server's beside it."""
    name = _normalised(tool)
    qualified = f"{_normalised(server)}_{name}"
    return frozenset({qualified, name} if "_" in name else {qualified})


def spellings_of(server: str, tool: str) -> frozenset[str]:
    """How a server may refer to its own tool, each as `spelling_of` gives it.

    A prefix or suffix is often added after the descriptions were written, so that
    `jira_update_issue` is still `update_issue` in them.
    """
    words = _normalised(tool).split("_")
    cuts = range(1, len(words) - 1) if len(words) <= _MOST_WORDS else ()
    parts = ("_".join(part) for at in cuts for part in (words[at:], words[:-at]))
    return frozenset(map(spelling_of, (*handles_of(server, tool), *parts)))


def spelling_of(mention: str) -> str:
    """The same for `list_issues` and `issue_list`."""
    return "_".join(sorted(word.removesuffix("s") for word in mention.split("_")))


def mentions_in(definition: Any) -> frozenset[str]:
    """Whatever in the prose could name a tool, less the names that the definition gives itself."""
    prose, own = _parted(definition)
    text = _URL.sub("", " ".join(stripped(" | ".join(prose)).split()))
    mentions = {_normalised(name) for name in _names_in(text) if len(name) <= _LONGEST_NAME}
    return frozenset({name for name in mentions if "_" in name} - set(map(_normalised, own)))


def _parted(definition: Any) -> tuple[list[str], set[str]]:
    """The prose, and the definition's own names."""
    prose: list[str] = []
    own: set[str] = set()
    waiting = [(definition, False)]
    while waiting:
        value, is_literal = waiting.pop()
        if isinstance(value, str):
            (own.add if is_literal else prose.append)(value)
        elif isinstance(value, list):
            waiting += [(item, is_literal) for item in value]
        elif isinstance(value, dict):
            own.update(value)
            waiting += [(item, key in _LITERALS) for key, item in value.items()]
    return prose, own


def _names_in(text: str) -> Iterator[str]:
    for found in _IDENTIFIER.finditer(text):
        name = found[0].rstrip("_-")
        if "_" in name:
            name = name.removeprefix("mcp__")
            yield from (name, name.removeprefix("mcp_"), name.rpartition("__")[2])
        elif (name[0].islower() and _HUMP.search(name)) or (
            # "GitHub" and "real-time" are plain words, unless they are used as a name.
            ("-" in name or _HUMP.search(name)) and _is_used_as_name(text, found)
        ):
            yield name
    for clue, pattern in _OWNERSHIP:
        for found in pattern.finditer(text) if clue.search(text) else ():
            yield f"{found['server']}_{found['tool']}"


def _is_used_as_name(text: str, found: re.Match[str]) -> bool:
    start, end = found.span()
    return text.startswith((" tool", "("), end) or bool(
        _LEADS_TO_NAME.search(text, max(start - 16, 0), start)
    )


def _normalised(name: str) -> str:
    return "_".join(_WORD.findall(_HUMP.sub("_", name))).lower()
