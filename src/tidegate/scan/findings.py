"""What the gateway asks of a value. One pass over its JSON settles most."""

from enum import StrEnum
from functools import cache
from itertools import chain
from typing import Any

from tidegate.scan import credentials, invisible, prompts
from tidegate.scan.prompts import DEFINITION_RULES, RESULT_RULES, Rule
from tidegate.scan.search import Clues, searchable
from tidegate.scan.values import Stripper, with_texts_replaced


class Finding(StrEnum):
    HIDDEN_TEXT = "hidden_text"
    PROMPT_LIKE = "prompt_like"
    CREDENTIAL = "credential"
    OTHER_TOOL = "other_servers_tool"


QUICK_BYTES = 50_000
"""Of JSON. More than this can take long enough to hold up other calls."""

_NOTHING: frozenset[Finding] = frozenset()


@cache
def _clues() -> Clues:
    """Built on first use, which most commands never reach."""
    return Clues([invisible.CLUE, prompts.DISGUISE, *credentials.CLUES, *chain(*DEFINITION_RULES)])


def sanitised(value: Any) -> Any:
    """The value without what a person would not see: the same object, if there is none."""
    if invisible.CLUE not in _clues().found_in(searchable(value)):
        return value
    return Stripper().value(value)


def scan_result(value: Any, data: bytes | None = None) -> tuple[Any, frozenset[Finding]]:
    """The value with a marker for each piece of hidden text, and what was found in it.

    Every other character stays. `data` is the value as `searchable` gives it, if that is at hand.
    """
    findings = _scan(value, data or searchable(value), RESULT_RULES)
    if findings and Finding.HIDDEN_TEXT in findings:
        value = with_texts_replaced(value, lambda text, _: invisible.marked(text))
    return value, findings


def scan_definition(definition: Any) -> frozenset[Finding]:
    """Of a tool, a prompt or a server's instructions, as the server sent it."""
    return _scan(definition, searchable(definition), DEFINITION_RULES) - {Finding.CREDENTIAL}


def has_credential(value: Any, data: bytes | None = None) -> bool:
    data = data or searchable(value)
    clues = _clues().found_in(data)
    if invisible.CLUE in clues:
        data, _ = _uncovered(value)
        clues = _clues().found_in(data)
    return bool(clues) and credentials.holds_credential(data, clues)


def _scan(value: Any, data: bytes, rules: tuple[Rule, ...]) -> frozenset[Finding]:
    clues = _clues().found_in(data)
    if not clues:
        return _NOTHING
    findings = set()
    if invisible.CLUE in clues:
        data, is_smuggling = _uncovered(value)
        clues = _clues().found_in(data)
        if is_smuggling:
            findings.add(Finding.HIDDEN_TEXT)
    if credentials.holds_credential(data, clues):
        findings.add(Finding.CREDENTIAL)
    if _is_prompt_like(data, clues, rules):
        findings.add(Finding.PROMPT_LIKE)
    return frozenset(findings)


def _uncovered(value: Any) -> tuple[bytes, bool]:
    """Every reading of the value to search, and whether it hid text."""
    stripper = Stripper()
    value = stripper.value(value)
    raw = invisible.joined(stripper.changes)
    return searchable([value, invisible.other_readings(raw)]), invisible.hides_text(raw)


def _is_prompt_like(data: bytes, clues: frozenset[str], rules: tuple[Rule, ...]) -> bool:
    if prompts.meets_any(rules, data, clues):
        return True
    if prompts.DISGUISE not in clues:
        return False
    plain = prompts.undisguised(data)
    return prompts.meets_any(rules, plain, _clues().found_in(plain))
