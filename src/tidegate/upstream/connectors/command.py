"""The connector for a `command`: a child process that speaks MCP over stdio."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from tidegate.config.addresses import Command
from tidegate.core.text import redact
from tidegate.core.wire.revisions import Era
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.client.dialer import Dialer
from tidegate.upstream.client.handshake import UnsupportedEra, apply_discovery, discover
from tidegate.upstream.connectors.base import Connector, ConnectorDeps
from tidegate.upstream.errors import Disconnected, UpstreamError
from tidegate.upstream.transports.stdio import StdioTransport

_PROBE_TIMEOUT = 1.0


class CommandConnector(Connector):
    """Starts a process for each connection, and a second if the first does not survive finding out its era."""

    owns_process = True
    credential = None

    def __init__(self, command: Command, deps: ConnectorDeps) -> None:
        self.secrets = deps.server.secrets
        self.display_name = redact(PurePath(command.program).name, self.secrets)
        self._command = command
        self._deps = deps

    async def connect(self, dialer: Dialer) -> UpstreamConnection:
        async with self._deps.launcher.start_slot():
            return await self._start(dialer)

    async def _start(self, dialer: Dialer) -> UpstreamConnection:
        deps, era = self._deps, dialer.era
        new_transport = partial(StdioTransport, deps.launcher, deps.output_tail, deps.max_message)
        try:
            with deps.output_tail.starting():
                async with dialer.open(new_transport) as (connection, stdio):
                    await stdio.open(self._command)
                    if era is Era.LEGACY or not await _probe_modern(dialer, connection, stdio):
                        await dialer.handshake(connection)
            return connection
        except (Disconnected, UnsupportedEra) as error:
            # Some legacy servers exit when the first message is not `initialize`, and the Python
            # SDK keeps a process to the era of its first message, even if it refused that one.
            cause = Disconnected if era is Era.MODERN else UnsupportedEra
            if not isinstance(error, cause) or era in dialer.eras:
                raise
        dialer.eras[era] = False
        dialer.era = dialer.eras.choose(era)
        try:
            return await self._start(dialer)
        except UpstreamError:
            del dialer.eras[era]  # It fails in both, which says nothing about its eras.
            raise


async def _probe_modern(dialer: Dialer, connection: UpstreamConnection, stdio: StdioTransport) -> bool:
    """Try the modern era on a process, which may reject it or say nothing at all."""
    probe = asyncio.create_task(discover(connection))
    try:
        # Silence means nothing while a slow starter has yet to read the request.
        await asyncio.wait([probe], timeout=0.05)
        while not probe.done() and (stdio.has_unread_input() or dialer.eras.get(Era.MODERN)):
            await asyncio.wait([probe], timeout=0.05)
        await asyncio.wait([probe], timeout=_PROBE_TIMEOUT)
        if probe.done():
            with suppress(UnsupportedEra):
                apply_discovery(connection, probe.result())
                return True
    finally:
        probe.cancel()
    return False
