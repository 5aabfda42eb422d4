"""What the gateway asks of a value. One pass over its JSON settles most."""

from enum import StrEnum
from functools import cache
from itertools import chain
from typing import Any

from tidegate.security.scan import credentials, injection, invisible
from tidegate.security.scan.injection import DEFINITION_RULES, RESULT_RULES, PhraseRule
from tidegate.security.scan.search import Prefilter, searchable_json
from tidegate.security.scan.values import InvisibleStripper, map_strings


class ScanFinding(StrEnum):
    HIDDEN_TEXT = "hidden_text"
    PROMPT_LIKE = "prompt_like"
    CREDENTIAL = "credential"
    OTHER_TOOL = "other_servers_tool"


MAX_INLINE_BYTES = 50_000
"""Of JSON. More than this can take long enough to hold up other calls."""

_NO_FINDINGS: frozenset[ScanFinding] = frozenset()


@cache
def _prefilter() -> Prefilter:
    """Built on first use, which most commands never reach."""
    return Prefilter(
        [invisible.PREFILTER, injection.HOMOGLYPH_PREFILTER, *credentials.PREFILTERS, *chain(*DEFINITION_RULES)]
    )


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
