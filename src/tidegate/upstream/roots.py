"""A session's request for roots, kept until there is a client to ask.

Servers ask as they start, which is often between calls, and when a stateless client has no stream.
"""

import asyncio
import time
from functools import partial

from tidegate.upstream.conversation import Conversation
from tidegate.wire.capabilities import ROOTS
from tidegate.wire.codec import Object

_TIME_TO_APPLY = 0.1
"""Nothing in the protocol says when a server has taken its roots in."""


class HeldRoots:
    def __init__(self) -> None:
        self.has_lapsed = False
        """Whether the server stopped waiting."""
        self._held: set[asyncio.Future[Object]] = set()
        self._applied_at = 0.0

    def hold_unless(self, asked: asyncio.Future[Object] | None) -> asyncio.Future[Object]:
        """The server's answer: that of `asked` if it gets one, and else of the next call."""
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._held.add(answer)
        answer.add_done_callback(partial(self._forget, asked))
        if asked:
            asked.add_done_callback(partial(self._pass_on, {answer}))
        return answer

    async def supply(self, conversation: Conversation) -> None:
        """Before a call is sent, since its server may confine it to the roots."""
        if self._held and not conversation.is_being_asked:
            asked = conversation.questions.ask({"method": ROOTS, "params": {}})
            # A session may have been asked on its own stream too, and answer there.
            await asyncio.wait([asked, *self._held], return_when=asyncio.FIRST_COMPLETED)
            asked.cancel()
            self._pass_on(set(self._held), asked)
        if (left := self._applied_at - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _pass_on(self, answers: set[asyncio.Future[Object]], asked: asyncio.Future[Object]) -> None:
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
                self._applied_at = time.monotonic() + _TIME_TO_APPLY

    def _forget(self, asked: asyncio.Future[Object] | None, answer: asyncio.Future[Object]) -> None:
        self._held.discard(answer)
        self.has_lapsed = answer.cancelled()
        if asked:
            asked.cancel()
