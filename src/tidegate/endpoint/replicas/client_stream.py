"""A session's stream at the replica that the client is connected to, whichever replica feeds it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence

from tidegate.core.call import Notify
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import Object

_MAX_BACKLOG = 1_000


class RelayedStream:
    """Keeps a client's stream open while its feed is replaced. The stream closes when a feed ends by itself.

    The feed starts before the client learns that the stream is open, so that nothing after that moment is missed.
    """

    def __init__(self, background: TaskSet, feed: Callable[["RelayedStream"], Coroutine[None, None, None]]) -> None:
        self.is_fed = asyncio.Event()
        self.is_closed = asyncio.Event()
        self.catch_up: Sequence[Object] = ()
        """What to send once it is fed again, in place of what the client may have missed."""
        self._background, self._feed = background, feed
        self._notify: Notify | None = None
        self._backlog: list[Object] = []
        self._feeding: asyncio.Task[None] | None = None

    def restart_feed(self) -> None:
        if self._feeding:
            self._feeding.cancel()
        self.is_fed.clear()
        if not self.is_closed.is_set():
            self._feeding = self._background.spawn(self._feed(self))
            self._feeding.add_done_callback(lambda task: self.close() if task is self._feeding else None)

    def send(self, message: Object) -> bool:
        """Pass a message of the feed on to the client. An empty one says that the feed has started."""
        if not message:
            self.is_fed.set()
            missed, self.catch_up = self.catch_up, ()
            return all(map(self.send, missed))
        if self._notify:
            return self._notify(message) is not False
        if has_room := len(self._backlog) < _MAX_BACKLOG:
            self._backlog.append(message)
        return has_room

    async def run(self, notify: Notify) -> None:
        """Send the feed's messages through `notify`, until the stream closes."""
        self._notify = notify
        try:
            while self._backlog:
                notify(self._backlog.pop(0))
            await self.is_closed.wait()
        finally:
            if self._notify is notify:
                self.close()

    def close(self) -> None:
        self.is_closed.set()
        self.is_fed.set()
        if self._feeding:
            self._feeding.cancel()
