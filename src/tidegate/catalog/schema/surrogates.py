"""Halves of surrogate pairs: legal in JSON, and fatal to the parsers that are written in Rust."""

import re
from typing import Any

import msgspec

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def has_half_pair(value: Any) -> bool:
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return True
    return False


def without_half_pairs(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_half_pairs(key): without_half_pairs(part) for key, part in value.items()}
    if isinstance(value, list):
        return [without_half_pairs(item) for item in value]
    return _HALF_PAIR.sub("\N{REPLACEMENT CHARACTER}", value) if isinstance(value, str) else value
