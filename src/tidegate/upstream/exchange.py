"""One request that a server has yet to answer."""

import asyncio
import math
from typing import Any, NamedTuple

from tidegate.upstream.errors import TimedOut
from tidegate.upstream.party import Party


class Patience(NamedTuple):
    silence: float
    """Seconds without an answer or progress, while no question is open."""
    total: float

    @classmethod
    def of(cls, seconds: float) -> "Patience":
        return cls(seconds, seconds)


class Exchange:
    __slots__ = ("_began_at", "answer", "heard_at", "id", "method", "party", "patience")

    def __init__(
        self, request_id: int, method: str, party: Party | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = request_id
        self.method = method
        self.party = party
        self.answer: asyncio.Future[Any] = loop.create_future()
        self.patience: Patience | None = None
        self.heard_at = self._began_at = loop.time()

    def due_at(self, now: float) -> float:
        if self.patience is None:
            return math.inf
        if party := self.party:
            self.heard_at = now if party.is_being_asked else max(self.heard_at, party.answered_at)
        return min(self.heard_at + self.patience.silence, self._began_at + self.patience.total)

    def timed_out(self) -> TimedOut:
        assert self.patience
        silence, total = self.patience
        if self._began_at + total < self.heard_at + silence:
            return TimedOut(f"did not finish within {total:g} s")
        return TimedOut(f"did not answer within {silence:g} s")
