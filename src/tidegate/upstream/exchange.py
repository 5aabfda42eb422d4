"""One request that a server has yet to answer."""

import asyncio
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from tidegate.core.call import ignore
from tidegate.upstream.errors import TimedOut
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object

_NUMBERS = (int, float, Decimal)
_PROGRESS_TYPES: dict[str, tuple[type, ...]] = {
    "total": _NUMBERS,
    "message": (str,),
    "_meta": (dict,),
}


class Patience(NamedTuple):
    silence: float
    """Seconds without an answer or progress."""
    total: float

    @classmethod
    def of(cls, seconds: float) -> "Patience":
        return cls(seconds, seconds)


class Exchange:
    __slots__ = (
        "_ends_at",
        "_give_up",
        "_heard_at",
        "_loop",
        "_patience",
        "_timer",
        "answer",
        "id",
        "method",
        "notify",
        "progress_token",
    )

    def __init__(self, request_id: int, method: str, loop: asyncio.AbstractEventLoop) -> None:
        self.id = request_id
        self.method = method
        self.answer: asyncio.Future[Any] = loop.create_future()
        self.notify: Callable[[Object], None] = ignore
        self.progress_token: Any = None
        """The caller's own, which the server never sees."""
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None

    def start_clock(
        self, patience: Patience, give_up: Callable[["Exchange", TimedOut], None]
    ) -> None:
        self._patience, self._give_up = patience, give_up
        self._heard_at = self._loop.time()
        self._ends_at = self._heard_at + patience.total
        self._timer = self._loop.call_later(patience.silence, self._check_clock)

    def stop_clock(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def take_progress(self, params: Object) -> None:
        self._heard_at = self._loop.time()
        if self.progress_token is None or type(params.get("progress")) not in _NUMBERS:
            return
        told = {key: value for key, value in params.items() if _may_be_told(key, value)}
        told["progressToken"] = self.progress_token
        self.notify(jsonrpc.notification("notifications/progress", told))

    def _check_clock(self) -> None:
        silence, total = self._patience
        left = min(self._heard_at + silence, self._ends_at) - self._loop.time()
        if left > 0.002:
            self._timer = self._loop.call_later(left, self._check_clock)
        elif self._ends_at < self._heard_at + silence:
            self._give_up(self, TimedOut(f"did not finish within {total:g} s"))
        else:
            self._give_up(self, TimedOut(f"did not answer within {silence:g} s"))


def _may_be_told(key: str, value: Any) -> bool:
    return type(value) in _PROGRESS_TYPES[key] if key in _PROGRESS_TYPES else value is not None
