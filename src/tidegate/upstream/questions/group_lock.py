"""A lock that admits one principal or conversation at a time to a process, whose questions name no call."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_CHECK_INTERVAL = 2.0

Group = TypeVar("Group")


class GroupLock(Generic[Group]):
    """A fair lock that any number of one group's calls can hold together."""

    def __init__(self) -> None:
        self._holder: Group | None = None
        self._hold_count = 0
        self._waiters: deque[tuple[Group, asyncio.Future[None]]] = deque()

    async def acquire(self, group: Group, should_give_up: Callable[[], bool]) -> bool:
        """Wait for the lock, and return whether it was acquired. `should_give_up` is asked every two seconds."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.append((group, waiter))
        self._wake_waiters()
        try:
            while not waiter.done():
                await asyncio.wait([waiter], timeout=_CHECK_INTERVAL)
                if not waiter.done() and should_give_up():
                    self._cancel_waiter(group, waiter)
                    return False
        except asyncio.CancelledError:
            self._cancel_waiter(group, waiter)
            raise
        return True

    def release(self) -> None:
        self._hold_count -= 1
        self._wake_waiters()

    def _cancel_waiter(self, group: Group, waiter: asyncio.Future[None]) -> None:
        if waiter.done():
            self._hold_count -= 1
        else:
            self._waiters.remove((group, waiter))
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        # In order of arrival, so that a busy holder cannot keep the others out.
        while self._waiters and (not self._hold_count or self._waiters[0][0] == self._holder):
            self._holder, waiter = self._waiters.popleft()
            self._hold_count += 1
            waiter.set_result(None)
