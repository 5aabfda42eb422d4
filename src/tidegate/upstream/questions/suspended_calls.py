"""Calls that keep running at their server while the caller answers their questions."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from tidegate.config.live import LiveConfig
from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.core.questions import PendingQuestions
from tidegate.core.wire.codec import Object
from tidegate.upstream.client.connection import PendingCall
from tidegate.upstream.errors import TooManyCalls

MAX_PER_PRINCIPAL = 256


class ResumableCall(PendingCall):
    """A call that runs in a task of its own, so that one round can end with a question and the next can answer it."""

    _task: asyncio.Task[Object]

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.changed = asyncio.Event()
        """Set when its questions change or it ends, so that a new round would differ from the last."""
        self.questions = PendingQuestions(self.changed.set)
        self.answered_at = asyncio.get_running_loop().time()

    @property
    def has_open_question(self) -> bool:
        return len(self.questions) > 0

    def start(self, work: Coroutine[Any, Any, Object]) -> None:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._on_done)

    def resume(self, call: Call) -> None:
        """Make `call` the latest round, and hand its answers to the open questions."""
        if call.read_labels and self.call.read_labels:  # A question that came between the rounds may have added some.
            call.read_labels.labels |= self.call.read_labels.labels
        self.call, self.answered_at = call, asyncio.get_running_loop().time()
        self.questions.resolve({**call.params.get("inputResponses", {}), **(call.input_errors or {})})

    async def wait_for_result(self) -> Object | None:
        """Return the server's result, or None as soon as it has a question. Cancelling this cancels the call."""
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
            work.exception()  # Marks it as retrieved: the caller may never come back.
        # Only now, so that a server hears of a cancellation before it could act on a refusal.
        self.questions.cancel_all()
        self.changed.set()


class SuspendedCalls:
    """The calls that are between two rounds. One whose caller does not come back in time is cancelled."""

    def __init__(self, live_config: LiveConfig) -> None:
        self._live_config = live_config
        self._by_principal: dict[Principal, dict[str, tuple[ResumableCall, asyncio.TimerHandle]]] = {}

    def __bool__(self) -> bool:
        return any(self._by_principal.values())

    def suspend(self, resumable: ResumableCall) -> str:
        """Keep a call, and return the token that resumes it once."""
        principal = resumable.call.caller.principal
        by_token = self._by_principal.setdefault(principal, {})
        if len(by_token) >= MAX_PER_PRINCIPAL:
            raise TooManyCalls(f"has a question, but {len(by_token)} of your calls are awaiting answers")
        resume_token = secrets.token_urlsafe(16)
        timeout = self._live_config.current.limits.input_timeout
        timer = asyncio.get_running_loop().call_later(timeout, self.cancel, principal, resume_token)
        by_token[resume_token] = resumable, timer
        return resume_token

    def find(self, principal: Principal, resume_token: str | None) -> ResumableCall | None:
        found = self._by_principal.get(principal, {}).get(resume_token or "")
        return found[0] if found else None

    def pop(self, principal: Principal, resume_token: str | None) -> ResumableCall | None:
        """Remove and return the principal's call with this token, and stop its timer."""
        by_token = self._by_principal.get(principal, {})
        if resume_token is None or resume_token not in by_token:
            return None
        resumable, timer = by_token.pop(resume_token)
        timer.cancel()
        if not by_token:
            del self._by_principal[principal]
        return resumable

    def cancel(self, principal: Principal, resume_token: str | None) -> None:
        if resumable := self.pop(principal, resume_token):
            resumable.cancel()

    def cancel_where(self, predicate: Callable[[Call], bool]) -> None:
        for principal, by_token in list(self._by_principal.items()):
            for resume_token, (resumable, _) in list(by_token.items()):
                if predicate(resumable.call):
                    self.cancel(principal, resume_token)

    def close(self) -> None:
        self.cancel_where(lambda call: True)
