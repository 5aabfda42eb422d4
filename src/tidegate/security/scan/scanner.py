"""What the gateway asks of a value. One pass over its JSON settles most."""

import json
from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from itertools import chain
from typing import Any

import re2

from tidegate.core.wire.codec import encode
from tidegate.security.scan import credentials, injection, invisible
from tidegate.security.scan.injection import DEFINITION_RULES, RESULT_RULES, PhraseRule
from tidegate.security.scan.values import InvisibleStripper, map_strings

MAX_INLINE_BYTES = 50_000
"""Of JSON. More than this can take long enough to hold up other calls."""
_NO_HITS: frozenset[str] = frozenset()


class ScanFinding(StrEnum):
    HIDDEN_TEXT = "hidden_text"
    PROMPT_LIKE = "prompt_like"
    CREDENTIAL = "credential"
    OTHER_TOOL = "other_servers_tool"


_NO_FINDINGS: frozenset[ScanFinding] = frozenset()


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
        return frozenset([self._patterns[index] for index in found]) if found else _NO_HITS


def searchable_json(value: Any) -> bytes:
    """JSON in UTF-8, with only quotes, backslashes and control characters escaped."""
    data = encode(value)
    if b"\\ud" not in data:
        return data
    # One lone surrogate makes `encode` escape all that is not ASCII, which would hide it.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return text.encode(errors="replace")


def strip_invisible(value: Any) -> Any:
    """The value without what a person would not see: the same object, if there is none."""
    if invisible.PREFILTER not in _prefilter().matches(searchable_json(value)):
        return value
    return InvisibleStripper().strip(value)


def scan_result(value: Any, data: bytes | None = None) -> tuple[Any, frozenset[ScanFinding]]:
    """The value with a marker for each piece of hidden text, and what was found in it.

    Every other character stays. `data` is the value as `searchable` gives it, if that is at hand.
    """
    findings = _scan(value, data or searchable_json(value), RESULT_RULES)
    if findings and ScanFinding.HIDDEN_TEXT in findings:
        value = map_strings(value, lambda text, _: invisible.mark_hidden_text(text))
    return value, findings


def scan_definition(definition: Any) -> frozenset[ScanFinding]:
    """Of a tool, a prompt or a server's instructions, as the server sent it."""
    return _scan(definition, searchable_json(definition), DEFINITION_RULES) - {ScanFinding.CREDENTIAL}


def has_credential(value: Any, data: bytes | None = None) -> bool:
    data = data or searchable_json(value)
    hits = _prefilter().matches(data)
    if invisible.PREFILTER in hits:
        data, _ = _decode_hidden(value)
        hits = _prefilter().matches(data)
    return bool(hits) and credentials.contains_credential(data, hits)


@cache
def _prefilter() -> Prefilter:
    """Built on first use, which most commands never reach."""
    return Prefilter(
        [invisible.PREFILTER, injection.HOMOGLYPH_PREFILTER, *credentials.PREFILTERS, *chain(*DEFINITION_RULES)]
    )


def _scan(value: Any, data: bytes, rules: tuple[PhraseRule, ...]) -> frozenset[ScanFinding]:
    hits = _prefilter().matches(data)
    if not hits:
        return _NO_FINDINGS
    findings = set()
    if invisible.PREFILTER in hits:
        data, is_smuggling = _decode_hidden(value)
        hits = _prefilter().matches(data)
        if is_smuggling:
            findings.add(ScanFinding.HIDDEN_TEXT)
    if credentials.contains_credential(data, hits):
        findings.add(ScanFinding.CREDENTIAL)
    if _is_prompt_like(data, hits, rules):
        findings.add(ScanFinding.PROMPT_LIKE)
    return frozenset(findings)


def _decode_hidden(value: Any) -> tuple[bytes, bool]:
    """Every reading of the value to search, and whether it hid text."""
    stripper = InvisibleStripper()
    value = stripper.strip(value)
    raw = invisible.join_texts(stripper.changes)
    return searchable_json([value, invisible.hidden_variants(raw)]), invisible.hides_text(raw)


def _is_prompt_like(data: bytes, hits: frozenset[str], rules: tuple[PhraseRule, ...]) -> bool:
    if injection.matches_any(rules, data, hits):
        return True
    if injection.HOMOGLYPH_PREFILTER not in hits:
        return False
    plain = injection.fold_homoglyphs(data)
    return injection.matches_any(rules, plain, _prefilter().matches(plain))
