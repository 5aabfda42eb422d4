"""The socket, and uvicorn on it."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tidegate.core.errors import UserError
from tidegate.endpoint.http.request import Receive, Scope, Send

MAX_HEAD = 128_000
SILENCE_SECONDS = 75
"""Longer than the 60 s for which balancers keep a connection, so that they are first to hang up."""
DRAIN_SECONDS = 10

_BACKLOG = 2048


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use. Choose another with --port.") from None
        raise UserError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None


@asynccontextmanager
async def listening(
    app: Callable[[Scope, Receive, Send], Awaitable[None]], sock: socket.socket
) -> AsyncIterator[None]:
    """Serve until the block ends, then let running requests finish."""
    config = uvicorn.Config(
        app,
        http=_BoundedProtocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=SILENCE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    config.load()
    # `serve` would take over the signals, and wake ten times a second to look at them.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([sock])
    try:
        yield
    finally:
        await server.shutdown([sock])


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn itself takes headers of any size, and waits for ever for the rest of a request."""

    _head_size: int | None = 0
    _is_between_requests = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_more()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_between_requests or self.transport.is_closing():
            return
        self._await_more()
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self.send_400_response(f"The headers are over {MAX_HEAD:,} bytes.")

    def on_message_begin(self) -> None:
        self._head_size, self._is_between_requests = 0, False
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_between_requests = True
        super().on_message_complete()

    def _await_more(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(SILENCE_SECONDS, self.transport.close)
