"""Opening a connection to one server, and finding out its transport and eras on the way."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from tidegate.config.model import Command, Remote, ServerConfig
from tidegate.core.call import Traits
from tidegate.upstream.connection import Connection
from tidegate.upstream.errors import (
    Disconnected,
    FailureCode,
    Refused,
    Stale,
    Unavailable,
    UpstreamError,
)
from tidegate.upstream.exchange import Patience
from tidegate.upstream.handshake import OtherEra, begin_modern, discover, initialize
from tidegate.upstream.http.credential import Credential
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.process.output import OutputTail
from tidegate.upstream.transports.old_sse import OldSseTransport
from tidegate.upstream.transports.stdio import StdioTransport
from tidegate.upstream.transports.streamable import StreamableTransport
from tidegate.wire.revisions import Era

_STDIO_SILENCE = 1.0
_HTTP_SILENCE = 5.0
_NOT_STREAMABLE = (400, 404, 405)
_HICCUPS_THAT_PROVE = 3
_NOT_LET_IN = (401, 403)

NewConnection = Callable[[], Connection]


class Dialer:
    def __init__(
        self, server: ServerConfig, limit: int, launcher: Launcher, credential: Credential | None
    ) -> None:
        self.speaks: dict[Era, bool] = {}
        """What is known so far. Many servers speak both eras."""
        self.output = OutputTail(server.secrets)
        self._server = server
        self._limit = limit
        self._launcher = launcher
        self._credential = credential
        self._hiccups = 0
        self._probe_patience = Patience.of(min(_HTTP_SILENCE, server.start_timeout / 2))

    def era_for(self, wanted: Era) -> Era:
        """The caller's own era where the server has it, since some features are only in one."""
        other = Era.LEGACY if wanted is Era.MODERN else Era.MODERN
        return wanted if self.speaks.get(wanted, True) else other

    async def connect(self, traits: Traits, new: NewConnection) -> Connection:
        traits = traits._replace(era=self.era_for(traits.era))
        address = self._server.address
        if isinstance(address, Remote):
            connection = await self._call(address, traits, new)
        else:
            async with self._launcher.turn():
                connection = await self._launch(address, traits, new)
        self.speaks[connection.era] = True
        return connection

    async def _launch(self, command: Command, traits: Traits, new: NewConnection) -> Connection:
        self.output.clear()
        connection = new()
        stdio = StdioTransport(self._launcher, self.output, self._limit, connection)
        connection.transport = stdio
        try:
            async with self._opening(connection):
                await stdio.open(command)
                if traits.era is Era.MODERN:
                    await self._probe(connection, stdio, traits)
                else:
                    await self._initialize_or_discover(connection, traits)
                return connection
        except (Disconnected, OtherEra) as error:
            # Some legacy servers exit when the first message is not `initialize`, and the Python
            # SDK keeps a process to the era of its first message, even if it refused that one.
            cause = Disconnected if traits.era is Era.MODERN else OtherEra
            if not isinstance(error, cause) or traits.era in self.speaks:
                raise
        self.speaks[traits.era] = False
        try:
            return await self._launch(command, traits._replace(era=self.era_for(traits.era)), new)
        except UpstreamError:
            del self.speaks[traits.era]  # It works in neither, which says nothing of its eras.
            raise

    async def _probe(self, connection: Connection, stdio: StdioTransport, traits: Traits) -> None:
        """Try the modern era on a process, which may turn it down or say nothing at all."""
        probe = asyncio.create_task(discover(connection))
        try:
            # Silence means nothing while a slow starter has yet to read the question.
            await asyncio.wait([probe], timeout=0.05)
            while not probe.done() and (stdio.has_unread_input() or self.speaks.get(Era.MODERN)):
                await asyncio.wait([probe], timeout=0.05)
            await asyncio.wait([probe], timeout=_STDIO_SILENCE)
            if probe.done():
                with suppress(OtherEra):
                    begin_modern(connection, probe.result())
                    return
        finally:
            probe.cancel()
        await self._initialize_or_discover(connection, traits)
        self.speaks[Era.MODERN] = connection.era is Era.MODERN

    async def _initialize_or_discover(self, connection: Connection, traits: Traits) -> None:
        try:
            await initialize(connection, traits.capabilities)
        except (OtherEra, Refused) as refusal:
            if not _says_other_era(refusal):
                raise
            try:
                begin_modern(connection, await discover(connection, self._probe_patience))
            except UpstreamError:
                raise refusal from None
            self.speaks[Era.LEGACY] = False

    async def _call(self, remote: Remote, traits: Traits, new: NewConnection) -> Connection:
        connection = new()
        connection.transport = StreamableTransport(
            remote, self._limit, connection, self._credential
        )
        try:
            async with self._opening(connection):
                if traits.era is Era.LEGACY or not await self._is_modern(connection):
                    await self._initialize_or_discover(connection, traits)
        except Refused as refusal:
            if refusal.status not in _NOT_STREAMABLE:
                raise
            connection = new()
            old_sse = OldSseTransport(remote, self._limit, connection, self._credential)
            connection.transport = old_sse
            async with self._opening(connection):
                await old_sse.open(refusal.detail or "its url is no MCP endpoint")
                await initialize(connection, traits.capabilities)
        if traits.era is Era.MODERN and self._hiccups not in range(1, _HICCUPS_THAT_PROVE):
            self.speaks[Era.MODERN] = connection.era is Era.MODERN
        return connection

    async def _is_modern(self, connection: Connection) -> bool:
        was_modern = self.speaks.get(Era.MODERN)
        try:
            begin_modern(
                connection, await discover(connection, None if was_modern else self._probe_patience)
            )
        except UpstreamError as error:
            is_shut_out = isinstance(error, Refused) and error.status in _NOT_LET_IN
            if is_shut_out or isinstance(error, Unavailable):
                raise
            # A 500 proves nothing, but it is how some legacy servers meet an unknown method.
            if was_modern and not _says_other_era(error):
                raise
            is_hiccup = isinstance(error, Refused) and not _says_other_era(error)
            self._hiccups = self._hiccups + 1 if is_hiccup else 0
            return False
        self._hiccups = 0
        return True

    @asynccontextmanager
    async def _opening(self, connection: Connection) -> AsyncIterator[None]:
        limit = self._server.start_timeout
        try:
            async with asyncio.timeout(limit):
                try:
                    yield
                except Stale as stale:
                    # A process that was gone before it was written to is about to say why.
                    await asyncio.wait([connection.ended], timeout=1)
                    cause = connection.ended.result() if connection.ended.done() else stale
                    raise Disconnected(str(cause), cause.code) from None
        except BaseException as error:
            await connection.close()
            if isinstance(error, TimeoutError):
                raise Unavailable(
                    f"did not start within {limit:g} s (start_timeout)", FailureCode.START_TIMEOUT
                ) from None
            raise


def _says_other_era(error: UpstreamError) -> bool:
    if isinstance(error, Refused):
        return 400 <= error.status < 500 and error.status not in (*_NOT_LET_IN, 408, 429)
    return isinstance(error, OtherEra)
