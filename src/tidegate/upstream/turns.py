"""One principal at a time on a shared process, whose questions do not say whom they are for."""

import asyncio
from collections import deque
from collections.abc import Callable

from tidegate.core.principal import Principal

_LOOK_EVERY = 2.0


class Turns:
    def __init__(self) -> None:
        self._holder: Principal | None = None
        self._calls = 0
        self._queue: deque[tuple[Principal, asyncio.Future[None]]] = deque()

    async def take(self, principal: Principal, is_hopeless: Callable[[], bool]) -> bool:
        """Wait for a turn, for as long as there is hope of one."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queue.append((principal, turn))
        self._admit()
        try:
            while not turn.done():
                await asyncio.wait([turn], timeout=_LOOK_EVERY)
                if not turn.done() and is_hopeless():
                    self._withdraw(principal, turn)
                    return False
        except asyncio.CancelledError:
            self._withdraw(principal, turn)
            raise
        return True

    def leave(self) -> None:
        self._calls -= 1
        self._admit()

    def _withdraw(self, principal: Principal, turn: asyncio.Future[None]) -> None:
        if turn.done():
            self._calls -= 1
        else:
            self._queue.remove((principal, turn))
        self._admit()

    def _admit(self) -> None:
        # In order of arrival, so that a busy holder cannot keep the others out.
        while self._queue and (not self._calls or self._queue[0][0] == self._holder):
            self._holder, turn = self._queue.popleft()
            self._calls += 1
            turn.set_result(None)
