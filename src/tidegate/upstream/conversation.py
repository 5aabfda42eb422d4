"""A call that goes on running at its server while the caller answers its questions, in rounds."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from tidegate.core.call import Call
from tidegate.core.questions import Questions
from tidegate.upstream.party import Party
from tidegate.wire.codec import Object


class Conversation(Party):
    _work: asyncio.Task[Object]

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.moved = asyncio.Event()
        """Set when a new round would say something else than the last."""
        self.questions = Questions(self.moved.set)
        self.answered_at = asyncio.get_running_loop().time()

    @property
    def is_being_asked(self) -> bool:
        return len(self.questions) > 0

    def start(self, work: Coroutine[Any, Any, Object]) -> None:
        self._work = asyncio.create_task(work)
        self._work.add_done_callback(self._end)

    def resume(self, call: Call) -> None:
        self.call, self.answered_at = call, asyncio.get_running_loop().time()
        self.questions.settle({**call.params.get("inputResponses", {}), **(call.refusals or {})})

    async def outcome(self) -> Object | None:
        """The server's result, or None as soon as it has a question."""
        try:
            while not (self._work.done() or self.questions):
                self.moved.clear()
                await self.moved.wait()
        except asyncio.CancelledError:
            self.abandon()
            raise
        self.moved.clear()
        return self._work.result() if self._work.done() else None

    def abandon(self) -> None:
        self._work.cancel()

    def _end(self, work: asyncio.Task[Object]) -> None:
        if not work.cancelled():
            work.exception()  # Its caller may never come back, which is no cause for a warning.
        # Only now, so that a server hears of a cancellation before it could act on a refusal.
        self.questions.withdraw_all()
        self.moved.set()
