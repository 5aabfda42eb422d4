"""Parses JSON with comments and trailing commas.

Both are replaced by spaces, so the standard parser does the checking and every offset stays valid. Nodes are built only
for the parts that are asked for, which keeps a file of many megabytes quick.
"""

import json
import re
from bisect import bisect_left
from functools import cache, partial
from pathlib import Path

from tidegate.config.document import ConfigError, Node, NodeKind

_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING_OR_EXTRA = re.compile(rf'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|{_COMMENT}|,(?=(?>\s+|{_COMMENT})*[\]}}])', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_KINDS: dict[str, NodeKind] = {"{": "mapping", "[": "list", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_REMEDIES = {
    "Invalid \\": "Write each backslash as \\\\",
    "Invalid control": "Close the string's quotes, and write a line break or tab as \\n or \\t",
    "Expecting ','": "Check for a missing comma or bracket here, or at the end of the line before",
    "Extra data": "Keep everything inside one pair of braces",
}
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def parse(path: Path, text: str) -> Node:
    text = _STRING_OR_EXTRA.sub(_blank_unless_string, text)
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise _syntax_error(path, text, error) from None
    source = _JsonNodeBuilder(path, text)
    start = source.next_token(0)
    return source.node(None, start, start)[0]


def _blank_unless_string(match: re.Match[str]) -> str:
    found = match[0]
    return found if found[0] == '"' else re.sub(".", " ", found)


def _syntax_error(path: Path, text: str, error: json.JSONDecodeError) -> ConfigError:
    if not text[error.pos :].strip():
        last_line = text.rstrip().count("\n") + 1
        return ConfigError(path, last_line, "the JSON ends too early", "Close every bracket and comment")
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    general = 'Check the commas and brackets, and that text is in straight double quotes (")'
    remedy = next((remedy for start, remedy in _REMEDIES.items() if problem.startswith(start)), general)
    cause = f"invalid JSON at column {error.colno}: {problem[0].lower()}{problem[1:]}"
    return ConfigError(path, error.lineno, cause, remedy)


class _JsonNodeBuilder:
    """Builds nodes from text that is known to be valid JSON."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self._line_ends = [match.start() for match in re.finditer("\n", text)]

    def next_token(self, offset: int) -> int:
        separators = _SEPARATORS.match(self._text, offset)
        return separators.end() if separators else offset

    def node(self, key: str | None, key_start: int, start: int) -> tuple[Node, int]:
        """Build the node for the value at `start`, and return it with its end offset."""
        line = bisect_left(self._line_ends, key_start) + 1
        kind = _KINDS.get(self._text[start], "number")
        value, end = _DECODER.raw_decode(self._text, start)
        span = key_start, start, end
        if kind in ("mapping", "list"):
            children = cache(partial(self._children, key, start))
            return Node(self._path, line, key, kind, children=children, span=span), end
        raw_text = value if kind == "string" else self._text[start:end]
        return Node(self._path, line, key, kind, raw_text, span=span), end

    def _children(self, key: str | None, start: int) -> list[Node]:
        children = []
        end = start + 1
        while self._text[position := self.next_token(end)] not in "]}":
            if self._text[start] == "{":
                key, end = _DECODER.raw_decode(self._text, position)
            child, end = self.node(key, position, self.next_token(end))
            children.append(child)
        return children
