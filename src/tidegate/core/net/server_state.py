"""All the connections of one gateway: what they may hold together, and how they are drained."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tidegate.core.net.request import HttpRequest
from tidegate.core.platform.descriptors import open_file_limit

if TYPE_CHECKING:
    from tidegate.core.net.server import ServerConnection

IDLE_TIMEOUT = 75.0
"""Longer than the 60 s for which balancers keep a connection, so that they are first to hang up."""
MAX_CONNECTIONS = 50_000
MAX_LARGE_BODY_BYTES = 256_000_000
MAX_WRITE_BUFFER_BYTES = 256_000_000
"""Bytes of answers that their clients have yet to take."""

_FD_LIMIT_FRACTION = 0.75
_STALL_GRACE_SECONDS = 2.0
_DRAIN_QUIET_SECONDS, _MAX_DRAIN_GRACE_SECONDS = 0.1, 2.0


class ServerState:
    def __init__(self, handle: Callable[[HttpRequest], Awaitable[None]]) -> None:
        self.handle = handle
        self.loop = asyncio.get_running_loop()
        self.connections: set[ServerConnection] = set()
        self.stalled_since: dict[ServerConnection, float] = {}
        """Since when each client has been behind in reading, the earliest first."""
        self.tasks: set[asyncio.Task[None]] = set()
        self.total_requests = self.large_body_bytes = 0
        self.is_draining = False
        # The rest are for the servers and the database.
        allowed = open_file_limit() * _FD_LIMIT_FRACTION
        self.max_connections = int(allowed) if 0 < allowed < MAX_CONNECTIONS else MAX_CONNECTIONS

    async def sweep_idle_connections(self) -> None:
        """One timer for all: setting and cancelling one for each request costs more."""
        while True:
            await asyncio.sleep(IDLE_TIMEOUT / 5)
            for connection in list(self.connections):
                connection.close_if_inactive_since(self.loop.time() - IDLE_TIMEOUT)

    def shed_slow_readers(self) -> None:
        buffered = {connection: connection.transport.get_write_buffer_size() for connection in self.stalled_since}
        total = sum(buffered.values())
        for connection, since in list(self.stalled_since.items())[:-1]:
            # One that has only just been sent much may be reading as fast as it can.
            is_fresh = since > self.loop.time() - _STALL_GRACE_SECONDS
            if total > MAX_WRITE_BUFFER_BYTES * (2 if is_fresh else 1):
                total -= buffered[connection]
                connection.transport.abort()

    async def drain(self) -> None:
        """Returns when every request has been answered. Each answer now closes its connection."""
        self.is_draining = True
        # A balancer may be writing to an idle connection just as it is closed, and repeats no POST.
        seen, end = None, self.loop.time() + _MAX_DRAIN_GRACE_SECONDS
        while seen != self.total_requests and self.loop.time() < end and self._has_idle():
            seen = self.total_requests
            await asyncio.sleep(_DRAIN_QUIET_SECONDS)
        while self.connections or self.tasks:
            for connection in [connection for connection in self.connections if connection.is_idle]:
                connection.transport.close()
            await asyncio.sleep(0.01)

    async def abort(self) -> None:
        for connection in list(self.connections):
            connection.transport.abort()
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def _has_idle(self) -> bool:
        return any(connection.is_idle for connection in self.connections)
