"""One request that a server has yet to answer."""

import asyncio
import math
from typing import Any, NamedTuple

from tidegate.upstream.errors import TimedOut
from tidegate.upstream.party import PendingCall


class Timeouts(NamedTuple):
    idle: float
    """Seconds without an answer or progress, while no question is open."""
    total: float

    @classmethod
    def fixed(cls, seconds: float) -> "Timeouts":
        return cls(seconds, seconds)


class PendingRequest:
    __slots__ = (
        "_started_at",
        "id",
        "last_activity",
        "method",
        "pending_call",
        "response",
        "timeouts",
    )

    def __init__(
        self,
        request_id: int,
        method: str,
        pending_call: PendingCall | None,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.id = request_id
        self.method = method
        self.pending_call = pending_call
        self.response: asyncio.Future[Any] = loop.create_future()
        self.timeouts: Timeouts | None = None
        self.last_activity = self._started_at = loop.time()

    def deadline(self, now: float) -> float:
        if self.timeouts is None:
            return math.inf
        if pending_call := self.pending_call:
            self.last_activity = (
                now
                if pending_call.has_open_question
                else max(self.last_activity, pending_call.answered_at)
            )
        return min(self.last_activity + self.timeouts.idle, self._started_at + self.timeouts.total)

    def timeout_error(self) -> TimedOut:
        assert self.timeouts
        idle, total = self.timeouts
        if self._started_at + total < self.last_activity + idle:
            return TimedOut(f"did not finish within {total:g} s")
        return TimedOut(f"did not answer within {idle:g} s")
