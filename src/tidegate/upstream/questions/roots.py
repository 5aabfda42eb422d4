"""Deferring a session's request for roots until there is a client to ask.

Servers ask as they start. That is often between calls, when a stateless client has no stream to be asked on.
"""

import asyncio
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
        self._deferred: set[asyncio.Future[Object]] = set()
        self._applied_at = 0.0

    def defer(self, asked: asyncio.Future[Object] | None) -> asyncio.Future[Object]:
        """Return the future answer for the server: that of `asked` if it gets one, or else that of the next call."""
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._deferred.add(answer)
        answer.add_done_callback(partial(self._on_done, asked))
        if asked:
            asked.add_done_callback(partial(self._forward_answer, {answer}))
        return answer

    async def supply(self, resumable: ResumableCall) -> None:
        """Ask a call's client for the roots before the call is sent, since the server may confine it to them."""
        if self._deferred and not resumable.has_open_question:
            asked = resumable.questions.ask({"method": ROOTS, "params": {}})
            # A session may have been asked on its own stream too, and answer there.
            await asyncio.wait([asked, *self._deferred], return_when=asyncio.FIRST_COMPLETED)
            asked.cancel()
            self._forward_answer(set(self._deferred), asked)
        if (remaining := self._applied_at - clock.monotonic()) > 0:
            await asyncio.sleep(remaining)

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
                answer.set_result(asked.result())
                self._applied_at = clock.monotonic() + _APPLY_DELAY_SECONDS

    def _on_done(self, asked: asyncio.Future[Object] | None, answer: asyncio.Future[Object]) -> None:
        self._deferred.discard(answer)
        self.has_expired = answer.cancelled()
        if asked:
            asked.cancel()
