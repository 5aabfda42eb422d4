"""A call that goes on running at its server while the caller answers its questions, in rounds."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from tidegate.core.call import Call
from tidegate.core.questions import PendingQuestions
from tidegate.upstream.party import PendingCall
from tidegate.wire.codec import Object


class ResumableCall(PendingCall):
    _task: asyncio.Task[Object]

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.changed = asyncio.Event()
        """Set when a new round would say something else than the last."""
        self.questions = PendingQuestions(self.changed.set)
        self.answered_at = asyncio.get_running_loop().time()

    @property
    def has_open_question(self) -> bool:
        return len(self.questions) > 0

    def start(self, work: Coroutine[Any, Any, Object]) -> None:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._on_done)

    def resume(self, call: Call) -> None:
        self.call, self.answered_at = call, asyncio.get_running_loop().time()
        self.questions.resolve(
            {**call.params.get("inputResponses", {}), **(call.input_errors or {})}
        )

    async def wait_for_result(self) -> Object | None:
        """The server's result, or None as soon as it has a question."""
        try:
            while not (self._task.done() or self.questions):
                self.changed.clear()
                await self.changed.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        self.changed.clear()
        return self._task.result() if self._task.done() else None

    def cancel(self) -> None:
        self._task.cancel()

    def _on_done(self, work: asyncio.Task[Object]) -> None:
        if not work.cancelled():
            work.exception()  # Its caller may never come back, which is no cause for a warning.
        # Only now, so that a server hears of a cancellation before it could act on a refusal.
        self.questions.cancel_all()
        self.changed.set()
