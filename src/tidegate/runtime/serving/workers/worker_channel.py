"""The supervisor's end of each worker's connection, and the broker that stands in for a cache.

Each message is one line of JSON.
"""

import selectors
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from tidegate.config.units import Rate
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import encode
from tidegate.store.cluster.rate_limiter import LocalRateLimiter

MAX_BUFFERED_BYTES = 128_000_000

_READ_SIZE = 1 << 18


class WorkerChannel:
    """The connection to one worker. It never blocks, whatever the worker does."""

    def __init__(
        self, sock: socket.socket, selector: selectors.BaseSelector, on_message: Callable[[list[Any]], None]
    ) -> None:
        self.socket = sock
        self.subscriptions: Collection[str] = ()
        self.send_buffer = bytearray()
        self._read_buffer = bytearray()
        self._selector = selector
        self._on_message = on_message
        sock.setblocking(False)
        selector.register(sock, selectors.EVENT_READ, self._on_io_ready)

    def send(self, *message: Any) -> None:
        self.send_buffer += encode(message) + b"\n"
        self._flush()

    def close(self) -> None:
        self.subscriptions = ()
        if self.socket.fileno() >= 0:
            self._selector.unregister(self.socket)
            self.socket.close()

    def _on_io_ready(self) -> None:
        self._flush()
        try:
            data = self.socket.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        self._read_buffer += data
        if b"\n" in data:
            *lines, self._read_buffer = self._read_buffer.split(b"\n")
            for line in lines:
                self._on_message(jsonrpc.parse(bytes(line)))

    def _flush(self) -> None:
        if self.socket.fileno() >= 0:
            with suppress(OSError):
                del self.send_buffer[: self.socket.send(self.send_buffer) if self.send_buffer else 0]
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self.send_buffer else 0)
            self._selector.modify(self.socket, events, self._on_io_ready)


class WorkerBroker:
    """Serves the workers' requests for rate limits and pub/sub."""

    def __init__(self) -> None:
        self._rate_limiter = LocalRateLimiter()

    def handle_request(self, sender: WorkerChannel, workers: Collection[WorkerChannel], kind: str, body: Any) -> Any:
        if kind == "spend":
            exceeded = self._rate_limiter.acquire([(Rate(*rate), tuple(key)) for rate, key in body])
            return exceeded and [[*exceeded[0]], exceeded[1]]
        if kind == "subscribe":
            sender.subscriptions = body
            return None
        return [_publish(workers, channel, text) for channel, text in body]


def _publish(workers: Collection[WorkerChannel], channel: str, text: str) -> int | None:
    """Send a message to a channel's subscribers. Returns their number, or None if one was too far behind to get it."""
    subscribers = [worker for worker in workers if channel in worker.subscriptions]
    writable = [worker for worker in subscribers if len(worker.send_buffer) < MAX_BUFFERED_BYTES]
    for worker in writable:
        worker.send("letter", text)
    return len(subscribers) if writable == subscribers else None
