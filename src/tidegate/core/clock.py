"""Moments as text, and ids that sort by time."""

import os
import time
from functools import lru_cache


def timestamp(moment: float | None = None) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    seconds, milliseconds = divmod(int((time.time() if moment is None else moment) * 1000), 1000)
    return f"{_whole_seconds(seconds)}.{milliseconds:03}Z"


def new_id() -> str:
    """An index of these grows at its end, which keeps writing to it cheap."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(8).hex()}"


@lru_cache(maxsize=4)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
