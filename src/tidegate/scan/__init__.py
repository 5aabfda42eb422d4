"""Looking through text that others wrote, in linear time."""

from tidegate.scan.findings import (
    QUICK_BYTES,
    Finding,
    has_credential,
    sanitised,
    scan_definition,
    scan_result,
)
from tidegate.scan.mentions import handles_of, mentions_in
from tidegate.scan.search import searchable

__all__ = [
    "QUICK_BYTES",
    "Finding",
    "handles_of",
    "has_credential",
    "mentions_in",
    "sanitised",
    "scan_definition",
    "scan_result",
    "searchable",
]
