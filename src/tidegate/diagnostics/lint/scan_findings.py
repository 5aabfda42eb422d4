"""Lints that report what the security scan finds in a definition, and where."""

import re
from collections.abc import Iterator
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
        texts = [located for located in _walk_texts(value) if _is_prompt_like(located[1])]
        example = f': "{_injection_excerpt(texts[0][1])}"' if texts else ""
        yield LintIssue(LintCode.PROMPT_INJECTION, f"gives the model orders{_format_locations(texts)}{example}")
    if ScanFinding.HIDDEN_TEXT in findings or scan.strip_invisible(value) is not value:
        where = _format_locations(
            [located for located in _walk_texts(value) if scan.strip_invisible(located[1]) != located[1]]
        )
        if ScanFinding.HIDDEN_TEXT in findings:
            yield LintIssue(LintCode.HIDDEN_TEXT, f"hides text in invisible characters or escapes{where}")
        else:
            yield LintIssue(LintCode.INVISIBLE_CHARACTERS, f"has invisible or control characters{where}")
    if scan.has_credential(value):
        where = _format_locations([located for located in _walk_texts(value) if scan.has_credential(located[1])])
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


def _walk_texts(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the strings and keys of a value, each after its path."""
    pending = [("", value)]
    for location, part in islice(pending, _MAX_TEXTS):
        if isinstance(part, str):
            yield location, part
        elif isinstance(part, dict | list):
            for key, member in part.items() if isinstance(part, dict) else enumerate(part):
                child = f"{location}/{shorten(str(key), 40)}".removeprefix("/")
                pending += [(child, key), (child, member)]
