"""Lints that report what the security scan finds in a definition, and where."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from tidegate.core.text import shorten
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names
from tidegate.security import scan
from tidegate.security.scan import ScanFinding
from tidegate.security.scan.invisible import hidden_variants

_MAX_TEXTS = 2_000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*")


def check_scan_findings(value: Any) -> Iterator[LintIssue]:
    findings = scan.scan_definition(value)
    if ScanFinding.PROMPT_LIKE in findings:
        texts = _find_texts(value, _is_prompt_like)
        example = f': "{_injection_excerpt(texts[0][1])}"' if texts else ""
        yield LintIssue(LintCode.PROMPT_INJECTION, f"gives the model orders{_format_locations(texts)}{example}")
    if ScanFinding.HIDDEN_TEXT in findings or scan.strip_invisible(value) is not value:
        where = _format_locations(_find_texts(value, lambda text: scan.strip_invisible(text) != text))
        if ScanFinding.HIDDEN_TEXT in findings:
            yield LintIssue(LintCode.HIDDEN_TEXT, f"hides text in invisible characters or escapes{where}")
        else:
            yield LintIssue(LintCode.INVISIBLE_CHARACTERS, f"has invisible or control characters{where}")
    if scan.has_credential(value):
        where = _format_locations(_find_texts(value, scan.has_credential))
        yield LintIssue(LintCode.EXPOSED_CREDENTIAL, f"holds what looks like a credential{where}")


def _is_prompt_like(text: str) -> bool:
    return ScanFinding.PROMPT_LIKE in scan.scan_definition(text)


def _injection_excerpt(text: str) -> str:
    readings = [*islice(_SENTENCE_END.split(text), _MAX_TEXTS), *hidden_variants(text)]
    # A visible or decoded sentence reads better than the invisible original.
    plain = (scan.strip_invisible(reading).strip() for reading in readings)
    return shorten(max(filter(_is_prompt_like, plain), key=len, default=text), 120)


def _format_locations(texts: list[tuple[str, str]]) -> str:
    locations = [location for location, _ in texts if location]
    return f" in {quote_names(locations)}" if locations else ""


def _find_texts(value: Any, matches: Callable[[str], object]) -> list[tuple[str, str]]:
    """Return the matching strings and keys of a value, each after its path."""
    pending = [("", value)]
    for location, part in islice(pending, _MAX_TEXTS):
        if isinstance(part, dict | list):
            for key, member in part.items() if isinstance(part, dict) else enumerate(part):
                child = f"{location}/{shorten(str(key), 40)}".removeprefix("/")
                pending += [(child, key), (child, member)]
    return [(location, part) for location, part in pending[:_MAX_TEXTS] if isinstance(part, str) and matches(part)]
