"""One request that a server has yet to answer."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from tidegate.upstream.errors import TimedOut
from tidegate.upstream.party import Party
from tidegate.wire.codec import Object


class Patience(NamedTuple):
    silence: float
    """Seconds without an answer or progress, while no question is open."""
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
        "party",
    )

    def __init__(
        self, request_id: int, method: str, party: Party | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = request_id
        self.method = method
        self.party = party
        self.answer: asyncio.Future[Any] = loop.create_future()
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
        if self.party:
            self.party.take_progress(params)

    def _check_clock(self) -> None:
        (silence, total), now = self._patience, self._loop.time()
        if party := self.party:
            self._heard_at = now if party.is_being_asked else max(self._heard_at, party.answered_at)
        left = min(self._heard_at + silence, self._ends_at) - now
        if left > 0.002:
            self._timer = self._loop.call_later(left, self._check_clock)
        elif self._ends_at < self._heard_at + silence:
            self._give_up(self, TimedOut(f"did not finish within {total:g} s"))
        else:
            self._give_up(self, TimedOut(f"did not answer within {silence:g} s"))
