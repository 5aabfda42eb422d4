"""Looking through text that others wrote, in linear time."""

from tidegate.security.scan.mentions import find_mentions, tool_mentions
from tidegate.security.scan.scanner import (
    MAX_INLINE_BYTES,
    ScanFinding,
    has_credential,
    scan_definition,
    scan_result,
    searchable_json,
    strip_invisible,
)

__all__ = [
    "MAX_INLINE_BYTES",
    "ScanFinding",
    "find_mentions",
    "has_credential",
    "scan_definition",
    "scan_result",
    "searchable_json",
    "strip_invisible",
    "tool_mentions",
]
