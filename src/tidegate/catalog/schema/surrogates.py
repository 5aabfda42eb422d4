"""Finding and replacing lone surrogates, which are legal in JSON but fatal to the parsers that are written in Rust."""

import re
from typing import Any

import msgspec

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def has_lone_surrogate(value: Any) -> bool:
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return True
    return False


def replace_lone_surrogates(value: Any) -> Any:
    """Return a copy of a JSON value with U+FFFD in place of each lone surrogate, in keys too."""
    if isinstance(value, dict):
        return {replace_lone_surrogates(key): replace_lone_surrogates(part) for key, part in value.items()}
    if isinstance(value, list):
        return [replace_lone_surrogates(item) for item in value]
    return _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", value) if isinstance(value, str) else value
