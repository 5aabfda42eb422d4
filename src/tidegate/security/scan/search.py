"""Searching a value's JSON, which is far quicker than visiting its strings."""

import json
from collections.abc import Iterable
from typing import Any

import re2

from tidegate.core.wire.codec import encode

# A text often holds JSON of its own, so an escape can have any number of backslashes.
WHITESPACE = r"(?:\s|\\+[nrt])"
WORD_START = r"(?:\b|\\[nrt])"

_NONE: frozenset[str] = frozenset()


def searchable_json(value: Any) -> bytes:
    """JSON in UTF-8, with only quotes, backslashes and control characters escaped."""
    data = encode(value)
    if b"\\ud" not in data:
        return data
    # One lone surrogate makes `encode` escape all that is not ASCII, which would hide it.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return text.encode(errors="replace")


def compile_re2(pattern: str) -> Any:
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


class Prefilter:
    """Says in one pass which patterns occur.

    A pattern must not span a long gap, or hostile text could keep the automaton growing.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = list(dict.fromkeys(patterns))
        options = re2.Options()
        options.max_mem = 32 << 20
        self._set = re2.Set.SearchSet(options)
        for pattern in self._patterns:
            self._set.Add(pattern)
        self._set.Compile()

    def matches(self, data: bytes) -> frozenset[str]:
        found = self._set.Match(data)
        return frozenset([self._patterns[index] for index in found]) if found else _NONE
