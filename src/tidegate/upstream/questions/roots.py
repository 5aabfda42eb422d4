"""Deferring a session's request for roots until there is a client to ask.

Servers ask as they start. That is often between calls, when a stateless client has no stream to be asked on.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from tidegate.core import clock
from tidegate.core.wire.capabilities import ROOTS
from tidegate.core.wire.codec import Object
from tidegate.upstream.questions.suspended_calls import ResumableCall

_APPLY_DELAY_SECONDS = 0.1
"""How long a call waits after the roots were sent. The protocol does not say when a server has applied them."""


class DeferredRoots:
    """The requests for roots that one instance has open."""

    def __init__(self) -> None:
        self.has_expired = False
        """Whether the server cancelled its latest request."""
        self.is_shared = False
        """Whether callers with other roots may be sent to the instance. Its first roots are then its only ones."""
        self.fixed: Object | None = None
        """The answer that a shared instance was given, and gets whenever it asks again."""
        self._deferred: set[asyncio.Future[Object]] = set()
        self._applied_at = 0.0

    @property
    def were_asked_for(self) -> bool:
        return bool(self._deferred) or self.fixed is not None

    def fix(self, roots: Object) -> bool:
        """Give a shared instance these roots if it has none, and return whether they are the ones that it has."""
        if self.fixed is None:
            self.fixed = roots
            for answer in [answer for answer in self._deferred if not answer.done()]:
                self._answer(answer, roots)
        return self.fixed == roots

    def defer(self, asked: asyncio.Future[Object] | None) -> asyncio.Future[Object]:
        """Return the future answer for the server: that of `asked` if it gets one, or else that of the next call."""
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._deferred.add(answer)
        answer.add_done_callback(partial(self._on_done, asked))
        if self.fixed is not None:
            self._answer(answer, self.fixed)
        elif asked:
            asked.add_done_callback(partial(self._forward_answer, {answer}))
        return answer

    async def supply(self, resumable: ResumableCall, ping: Callable[[], Awaitable[None]]) -> None:
        """Ask a call's client for the roots before the call is sent, since the server may confine it to them."""
        if self._deferred and self.fixed is None and not resumable.has_open_question:
            asked = resumable.questions.ask({"method": ROOTS, "params": {}})
            # A session may have been asked on its own stream too, and answer there.
            await asyncio.wait([asked, *self._deferred], return_when=asyncio.FIRST_COMPLETED)
            asked.cancel()
            self._forward_answer(set(self._deferred), asked)
        if self._applied_at > clock.monotonic():
            await asyncio.sleep(0)  # Lets the answer go out first.
            await ping()  # A busy server may not even have read it yet.
            await asyncio.sleep(_APPLY_DELAY_SECONDS)

    def _forward_answer(self, answers: set[asyncio.Future[Object]], asked: asyncio.Future[Object]) -> None:
        if asked.cancelled():
            return
        error = asked.exception()
        for answer in answers:
            if answer.done():
                continue
            if error:
                answer.set_exception(error)
            else:
                self._answer(answer, asked.result())

    def _answer(self, answer: asyncio.Future[Object], roots: Object) -> None:
        answer.set_result(roots)
        self._applied_at = clock.monotonic() + _APPLY_DELAY_SECONDS
        if self.is_shared:
            self.fixed = roots

    def _on_done(self, asked: asyncio.Future[Object] | None, answer: asyncio.Future[Object]) -> None:
        self._deferred.discard(answer)
        self.has_expired = answer.cancelled()
        if asked:
            asked.cancel()
