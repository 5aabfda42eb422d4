"""A session's request for roots, kept until there is a client to ask.

Servers ask as they start, which is often between calls, and when a stateless client has no stream.
"""

import asyncio
import time
from functools import partial

from tidegate.core.wire.capabilities import ROOTS
from tidegate.core.wire.codec import Object
from tidegate.upstream.questions.suspended_calls import ResumableCall

_APPLY_DELAY_SECONDS = 0.1
"""Nothing in the protocol says when a server has taken its roots in."""


class DeferredRoots:
    def __init__(self) -> None:
        self.has_expired = False
        """Whether the server stopped waiting."""
        self._deferred: set[asyncio.Future[Object]] = set()
        self._applied_at = 0.0

    def defer(self, asked: asyncio.Future[Object] | None) -> asyncio.Future[Object]:
        """The server's answer: that of `asked` if it gets one, and else of the next call."""
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._deferred.add(answer)
        answer.add_done_callback(partial(self._on_done, asked))
        if asked:
            asked.add_done_callback(partial(self._forward_answer, {answer}))
        return answer

    async def supply(self, resumable: ResumableCall) -> None:
        """Before a call is sent, since its server may confine it to the roots."""
        if self._deferred and not resumable.has_open_question:
            asked = resumable.questions.ask({"method": ROOTS, "params": {}})
            # A session may have been asked on its own stream too, and answer there.
            await asyncio.wait([asked, *self._deferred], return_when=asyncio.FIRST_COMPLETED)
            asked.cancel()
            self._forward_answer(set(self._deferred), asked)
        if (remaining := self._applied_at - time.monotonic()) > 0:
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
                self._applied_at = time.monotonic() + _APPLY_DELAY_SECONDS

    def _on_done(self, asked: asyncio.Future[Object] | None, answer: asyncio.Future[Object]) -> None:
        self._deferred.discard(answer)
        self.has_expired = answer.cancelled()
        if asked:
            asked.cancel()
