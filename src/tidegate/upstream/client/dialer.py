"""Opening a connection to one server, and finding out its transport and eras on the way."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from tidegate.config.addresses import Command, Remote
from tidegate.config.servers import ServerConfig
from tidegate.core.call import ClientTraits
from tidegate.core.wire.revisions import Era
from tidegate.upstream.client.connection import Timeouts, UpstreamConnection
from tidegate.upstream.client.handshake import UnsupportedEra, apply_discovery, discover, initialize
from tidegate.upstream.errors import (
    Disconnected,
    FailureCode,
    GatewayPhrase,
    StaleConnection,
    Unavailable,
    UpstreamError,
    UpstreamHttpError,
)
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.process.output_tail import OutputTail
from tidegate.upstream.transports.http import Credential
from tidegate.upstream.transports.sse import SseTransport
from tidegate.upstream.transports.stdio import StdioTransport
from tidegate.upstream.transports.streamable import StreamableTransport

_STDIO_PROBE_TIMEOUT = 1.0
_HTTP_PROBE_TIMEOUT = 5.0
_SSE_FALLBACK_STATUSES = (400, 404, 405)
_MAX_PROBE_FAILURES = 3
_AUTH_FAILURE_STATUSES = (401, 403)

ConnectionFactory = Callable[[], UpstreamConnection]


class Dialer:
    def __init__(
        self, server: ServerConfig, max_message: int, launcher: Launcher, credential: Credential | None
    ) -> None:
        self.era_support: dict[Era, bool] = {}
        """What is known so far. Many servers speak both eras."""
        self.output = OutputTail(server.secrets)
        self._server = server
        self._max_message = max_message
        self._launcher = launcher
        self._credential = credential
        self._probe_failures = 0
        self._probe_timeouts = Timeouts.fixed(min(_HTTP_PROBE_TIMEOUT, server.start_timeout / 2))

    def era_for(self, preferred: Era) -> Era:
        """The caller's own era where the server has it, since some features are only in one."""
        other = Era.LEGACY if preferred is Era.MODERN else Era.MODERN
        return preferred if self.era_support.get(preferred, True) else other

    async def connect(self, traits: ClientTraits, new_connection: ConnectionFactory) -> UpstreamConnection:
        traits = traits._replace(era=self.era_for(traits.era))
        address = self._server.address
        if isinstance(address, Remote):
            connection = await self._connect_http(address, traits, new_connection)
        else:
            async with self._launcher.start_slot():
                connection = await self._connect_stdio(address, traits, new_connection)
        self.era_support[connection.era] = True
        return connection

    async def _connect_stdio(
        self, command: Command, traits: ClientTraits, new_connection: ConnectionFactory
    ) -> UpstreamConnection:
        self.output.clear()
        connection = new_connection()
        stdio = StdioTransport(self._launcher, self.output, self._max_message, connection)
        connection.transport = stdio
        try:
            async with self._startup_guard(connection):
                await stdio.open(command)
                if traits.era is Era.MODERN:
                    await self._probe_stdio(connection, stdio, traits)
                else:
                    await self._initialize_or_discover(connection, traits)
                return connection
        except (Disconnected, UnsupportedEra) as error:
            # Some legacy servers exit when the first message is not `initialize`, and the Python
            # SDK keeps a process to the era of its first message, even if it refused that one.
            cause = Disconnected if traits.era is Era.MODERN else UnsupportedEra
            if not isinstance(error, cause) or traits.era in self.era_support:
                raise
        self.era_support[traits.era] = False
        try:
            return await self._connect_stdio(command, traits._replace(era=self.era_for(traits.era)), new_connection)
        except UpstreamError:
            del self.era_support[traits.era]  # It works in neither, which says nothing of its eras.
            raise

    async def _probe_stdio(self, connection: UpstreamConnection, stdio: StdioTransport, traits: ClientTraits) -> None:
        """Try the modern era on a process, which may turn it down or say nothing at all."""
        probe = asyncio.create_task(discover(connection))
        try:
            # Silence means nothing while a slow starter has yet to read the question.
            await asyncio.wait([probe], timeout=0.05)
            while not probe.done() and (stdio.has_unread_input() or self.era_support.get(Era.MODERN)):
                await asyncio.wait([probe], timeout=0.05)
            await asyncio.wait([probe], timeout=_STDIO_PROBE_TIMEOUT)
            if probe.done():
                with suppress(UnsupportedEra):
                    apply_discovery(connection, probe.result())
                    return
        finally:
            probe.cancel()
        await self._initialize_or_discover(connection, traits)
        self.era_support[Era.MODERN] = connection.era is Era.MODERN

    async def _initialize_or_discover(self, connection: UpstreamConnection, traits: ClientTraits) -> None:
        try:
            await initialize(connection, traits.capabilities)
        except (UnsupportedEra, UpstreamHttpError) as rejection:
            if not _is_era_rejection(rejection):
                raise
            try:
                apply_discovery(connection, await discover(connection, self._probe_timeouts))
            except UpstreamError:
                raise rejection from None
            self.era_support[Era.LEGACY] = False

    async def _connect_http(
        self, remote: Remote, traits: ClientTraits, new_connection: ConnectionFactory
    ) -> UpstreamConnection:
        connection = new_connection()
        connection.transport = StreamableTransport(remote, self._max_message, connection, self._credential)
        try:
            async with self._startup_guard(connection):
                if traits.era is Era.LEGACY or not await self._probe_http(connection):
                    await self._initialize_or_discover(connection, traits)
        except UpstreamHttpError as rejection:
            if rejection.status not in _SSE_FALLBACK_STATUSES:
                raise
            connection = new_connection()
            sse = SseTransport(remote, self._max_message, connection, self._credential)
            connection.transport = sse
            async with self._startup_guard(connection):
                await sse.open(rejection.detail or "its url is no MCP endpoint")
                await initialize(connection, traits.capabilities)
        if traits.era is Era.MODERN and self._probe_failures not in range(1, _MAX_PROBE_FAILURES):
            self.era_support[Era.MODERN] = connection.era is Era.MODERN
        return connection

    async def _probe_http(self, connection: UpstreamConnection) -> bool:
        was_modern = self.era_support.get(Era.MODERN)
        try:
            apply_discovery(connection, await discover(connection, None if was_modern else self._probe_timeouts))
        except UpstreamError as error:
            is_auth_failure = isinstance(error, UpstreamHttpError) and error.status in _AUTH_FAILURE_STATUSES
            if is_auth_failure or isinstance(error, Unavailable):
                raise
            # A 500 proves nothing, but it is how some legacy servers meet an unknown method.
            if was_modern and not _is_era_rejection(error):
                raise
            is_transient = isinstance(error, UpstreamHttpError) and not _is_era_rejection(error)
            self._probe_failures = self._probe_failures + 1 if is_transient else 0
            return False
        self._probe_failures = 0
        return True

    @asynccontextmanager
    async def _startup_guard(self, connection: UpstreamConnection) -> AsyncIterator[None]:
        timeout = self._server.start_timeout
        try:
            async with asyncio.timeout(timeout):
                try:
                    yield
                except StaleConnection as stale:
                    # A process that was gone before it was written to is about to say why.
                    await asyncio.wait([connection.ended], timeout=1)
                    cause = connection.ended.result() if connection.ended.done() else stale
                    raise Disconnected(str(cause), cause.code) from None
        except BaseException as error:
            await connection.close()
            if isinstance(error, TimeoutError):
                raise Unavailable(
                    f"did not start within {timeout:g} s {GatewayPhrase.TIMEOUT_SETTING}", FailureCode.START_TIMEOUT
                ) from None
            raise


def _is_era_rejection(error: UpstreamError) -> bool:
    if isinstance(error, UpstreamHttpError):
        return 400 <= error.status < 500 and error.status not in (*_AUTH_FAILURE_STATUSES, 408, 429)
    return isinstance(error, UnsupportedEra)
