"""Binds listening sockets, serves HTTP on them, and drains them at shutdown."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from tidegate.core.errors import UserError
from tidegate.core.hosts import host_for_url
from tidegate.core.net.local_listener import LocalListener
from tidegate.core.net.request import HttpRequest
from tidegate.core.net.server import ServerConnection, ServerState

DRAIN_SECONDS = 10

_FINAL_FLUSH_SECONDS = 0.5
_BACKLOG = 2048


def bind(host: str, port: int) -> socket.socket:
    """Open a listening TCP socket. A failure is raised as a `UserError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use. Choose another with --port.") from None
        raise UserError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    except TypeError:
        raise UserError(f"Cannot listen on {host}: it is no host name or address.") from None


def own_url(host: str, sock: socket.socket) -> str:
    """Return the URL at which this machine reaches the socket. A wildcard address becomes loopback."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return f"http://{host_for_url(reachable)}:{sock.getsockname()[1]}"


@asynccontextmanager
async def serve_sockets(
    handle: Callable[[HttpRequest], Awaitable[None]],
    sockets: list[socket.socket],
    end_calls: Callable[[], None],
    after_drain: Callable[[], Awaitable[None]] | None = None,
    local: LocalListener | None = None,
) -> AsyncIterator[ServerState]:
    """Serve until the block ends, and then drain.

    Running requests get `DRAIN_SECONDS` to finish before `end_calls` is called to fail them.
    """
    state = ServerState(handle)
    loop, new_connection = state.loop, partial(ServerConnection, state)
    # The loop gets duplicates, so that each socket's backlog can still be accepted once the loop has closed its own.
    servers = [await loop.create_server(new_connection, sock=sock.dup(), backlog=_BACKLOG) for sock in sockets]
    local_server = asyncio.create_task(local.serve(new_connection)) if local else None
    idle_sweeper = asyncio.create_task(state.sweep_idle_connections())

    async def drain() -> None:
        state.is_draining = True
        for server in servers:
            server.close()
        if local_server:
            local_server.cancel()
            await asyncio.wait([local_server])
        listeners = [*sockets, local.socket] if local else sockets
        for waiting in [accepted for sock in listeners for accepted in _close_listener(sock)]:
            await loop.connect_accepted_socket(new_connection, waiting)
        await asyncio.sleep(0)  # Lets the connections that were just accepted register themselves.
        await state.drain()
        if after_drain:
            await after_drain()

    try:
        yield state
    finally:
        drain_task = asyncio.create_task(drain())
        try:
            await asyncio.wait([drain_task], timeout=DRAIN_SECONDS)
        finally:
            end_calls()  # This also runs when a second signal cuts the wait short.
            await asyncio.wait([drain_task], timeout=_FINAL_FLUSH_SECONDS)
            drain_task.cancel()
            idle_sweeper.cancel()
            await state.abort()


def _close_listener(listener: socket.socket) -> list[socket.socket]:
    """Close a listening socket, and return the connections in its backlog, which closing would reset."""
    accepted: list[socket.socket] = []
    with suppress(OSError), listener:
        listener.setblocking(False)
        while len(accepted) < _BACKLOG:
            accepted.append(listener.accept()[0])
    return accepted
