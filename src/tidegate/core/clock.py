"""Timestamps as text, and ids that sort by time."""

import os
import re
import time
from functools import lru_cache

_FRACTIONS = [f".{milliseconds:03}Z" for milliseconds in range(1000)]


def timestamp(epoch_seconds: float | None = None) -> str:
    """Format a time, or the present, as RFC 3339 in UTC, to the millisecond."""
    milliseconds = time.time_ns() // 1_000_000 if epoch_seconds is None else int(epoch_seconds * 1000)
    return _format_seconds(milliseconds // 1000) + _FRACTIONS[milliseconds % 1000]


def new_id() -> str:
    """Make a unique id that begins with the time. A database index of these grows at its end, which is cheap."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(8).hex()}"


def time_of_id(text: str) -> float | None:
    """Return the time at which `new_id` made this id, or None for any other text."""
    return int(text[:12], 16) / 1000 if re.fullmatch("0[0-9a-f]{27}", text) else None


@lru_cache(maxsize=4)
def _format_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
