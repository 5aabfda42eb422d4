"""Tells which of a host's conversations a question is for, where the server does not say which call it belongs to.

A call that asks cannot end before it has its answer. So a question waits until the calls that could have asked it are
all one conversation's. To keep two conversations from asking at once, their calls that may ask take turns.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from weakref import WeakSet

from tidegate.core import clock
from tidegate.core.wire.codec import Object
from tidegate.upstream.client.connection import PendingCall
from tidegate.upstream.questions.group_lock import GroupLock

_MAX_WAIT_SECONDS = 10.0
_SAME_BURST_SECONDS = 0.05


class ConversationTurns:
    """The calls that name no conversation count as one, so only a host's calls ever wait here."""

    def __init__(self, running_calls: Collection[PendingCall]) -> None:
        self.abandoned: WeakSet[PendingCall] = WeakSet()
        """The calls that were given up, and so may have asked although they have ended."""
        self._running_calls = running_calls
        self._lock: GroupLock[str | None] = GroupLock()
        self._holders: set[PendingCall] = set()
        self._awaiting_answers: Counter[PendingCall] = Counter()
        self._unrouted = 0
        self._changed = asyncio.Event()

    async def take(self, pending: PendingCall) -> None:
        """Wait until no other conversation's call may ask. A slow one is not waited for to its end."""
        deadline = clock.monotonic() + _MAX_WAIT_SECONDS
        if pending in self._holders:
            return
        if await self._lock.acquire(conversation_of(pending), lambda: clock.monotonic() > deadline):
            if pending in self._holders:  # Another of its answers was quicker.
                self._lock.release()
            self._holders.add(pending)

    def release(self, pending: PendingCall) -> None:
        """Note that a call has ended, or waits for an answer."""
        if pending in self._holders:
            self._holders.remove(pending)
            self._lock.release()
        if self._unrouted:
            self._changed.set()
            self._changed = asyncio.Event()

    async def narrow(self, calls: Sequence[PendingCall]) -> list[PendingCall]:
        """Return the calls that may have asked a question, once they are one conversation's, or else no calls."""
        self._unrouted += 1
        try:
            while self.abandoned.isdisjoint(calls):
                running = [call for call in calls if call in self._running_calls]
                calls = [call for call in running if call not in self._awaiting_answers] or running
                if len(conversations := set(map(conversation_of, calls))) <= 1:
                    return [call for call in running if conversation_of(call) in conversations]
                if self._unrouted >= len(calls):  # Each of them may be waiting for an answer, and then none ends.
                    break
                await self._changed.wait()
            return []
        finally:
            self._unrouted -= 1

    async def wait_for_answer(self, pending: PendingCall, answer: asyncio.Future[Object]) -> None:
        """Let others have their turn until the answer is there. The call may then ask again, so it takes a turn too."""
        await asyncio.wait([answer], timeout=_SAME_BURST_SECONDS)  # It may be asking several questions at once.
        if answer.done():
            return
        self._awaiting_answers[pending] += 1
        try:
            self.release(pending)
            await asyncio.wait([answer])
            if not answer.cancelled():
                await self.take(pending)
        finally:
            self._awaiting_answers -= Counter([pending])
            if pending not in self._running_calls:
                self.release(pending)


def conversation_of(pending: PendingCall) -> str | None:
    return conversation.id if (conversation := pending.call.conversation) else None
