"""A worker's end of its connection to the supervisor."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

from tidegate.config.units import Rate
from tidegate.core.platform.signals import request_reload, request_stop
from tidegate.core.tasks import TaskSet
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import encode
from tidegate.runtime.serving.workers.worker_channel import MAX_BUFFERED_BYTES
from tidegate.store.cluster import CacheUnavailable, RateExceeded, RateKey

_REQUEST_TIMEOUT = 4.0
_NO_RESPONSE = "The workers' supervisor does not answer"


class SupervisorChannel:
    """Talks to the supervisor, and serves as the worker's `ClusterBackend` when the config names no cache."""

    can_spend = True
    _writer: asyncio.StreamWriter
    _on_published: Callable[[str], None] | None = None

    def __init__(self, sock: socket.socket) -> None:
        self.all_ready = asyncio.Event()
        self._socket = sock
        self._request_ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._closed = asyncio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=MAX_BUFFERED_BYTES)
        tasks = TaskSet()
        tasks.spawn(self._read_loop(reader))
        try:
            yield
        finally:
            await tasks.cancel()
            self._writer.close()

    def notify(self, event: str, detail: Any = None) -> None:
        """Send the supervisor an event that needs no reply."""
        self._write(event, 0, detail)

    async def spend(self, budgets: Sequence[RateKey]) -> RateExceeded | None:
        exceeded = await self._request("spend", [[[*rate], key] for rate, key in budgets])
        return (Rate(*exceeded[0]), exceeded[1]) if exceeded else None

    async def publish(self, messages: Sequence[tuple[str, str]]) -> list[int | None]:
        return list(await self._request("publish", messages))

    async def subscribe(
        self, channels: Sequence[str], on_ready: Callable[[], None], on_message: Callable[[str], None]
    ) -> NoReturn:
        self._on_published = on_message
        await self._request("subscribe", channels)
        on_ready()
        await self._closed.wait()
        raise CacheUnavailable(_NO_RESPONSE)

    async def _request(self, kind: str, body: Any) -> Any:
        request_id = next(self._request_ids)
        if not self._write(kind, request_id, body):
            raise CacheUnavailable(_NO_RESPONSE)
        future = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            return await asyncio.wait_for(future, _REQUEST_TIMEOUT)
        except TimeoutError:
            raise CacheUnavailable(_NO_RESPONSE) from None
        finally:
            del self._pending[request_id]

    def _write(self, *message: Any) -> bool:
        transport = self._writer.transport
        if transport.is_closing() or transport.get_write_buffer_size() > MAX_BUFFERED_BYTES:
            return False
        transport.write(encode(message) + b"\n")
        return True

    async def _read_loop(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                self._handle_message(*jsonrpc.parse(await reader.readuntil()))
        # The supervisor was killed, and nobody else would stop this worker.
        self._writer.close()
        self._closed.set()
        request_stop()

    def _handle_message(self, kind: str | int, body: Any = None) -> None:
        if isinstance(kind, int):
            if (future := self._pending.get(kind)) and not future.done():
                future.set_result(body)
        elif kind == "letter" and self._on_published:
            self._on_published(body)
        elif kind == "ping":
            self.notify("pong")
        elif kind == "all are ready":
            self.all_ready.set()
        elif kind == "signal" and body == "reload":
            request_reload()
        elif kind == "signal":
            request_stop()
