"""The process's clock, timestamps as text, and ids that sort by time.

Write `clock.time()` and `clock.monotonic()`. A function imported by name would not follow `install`.
"""

import os
import re
import time as system
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

_FRACTIONS = [f".{milliseconds:03}Z" for milliseconds in range(1000)]


class Clock(NamedTuple):
    """A source of time. The default is the system's, whose functions cost no Python frame."""

    time: Callable[[], float] = system.time
    """Seconds since the epoch."""
    monotonic: Callable[[], float] = system.monotonic
    """Seconds that never go back. Do not compare them with `loop.time()`, which uvloop rounds and caches."""
    loop_factory: Callable[[], Any] | None = None
    """Makes an event loop whose timers follow this clock. None stands for uvloop."""


time, monotonic, loop_factory = Clock()


def install(clock: Clock) -> None:
    """Make this the clock of the whole process. Call it before anything has read the time."""
    global time, monotonic, loop_factory
    time, monotonic, loop_factory = clock


def now() -> datetime:
    """Return the present, in UTC."""
    return datetime.fromtimestamp(time(), UTC)


def timestamp(epoch_seconds: float | None = None) -> str:
    """Format a time, or the present, as RFC 3339 in UTC, to the millisecond."""
    milliseconds = int((time() if epoch_seconds is None else epoch_seconds) * 1000)
    return _format_seconds(milliseconds // 1000) + _FRACTIONS[milliseconds % 1000]


def new_id() -> str:
    """Make a unique id that begins with the time. A database index of these grows at its end, which is cheap."""
    return f"{int(time() * 1000):012x}{os.urandom(8).hex()}"


def time_of_id(text: str) -> float | None:
    """Return the time at which `new_id` made this id, or None for any other text."""
    return int(text[:12], 16) / 1000 if re.fullmatch("0[0-9a-f]{27}", text) else None


@lru_cache(maxsize=4)
def _format_seconds(seconds: int) -> str:
    return system.strftime("%Y-%m-%dT%H:%M:%S", system.gmtime(seconds))
