"""Finding which revisions of MCP a server speaks, by opening a connection in each."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tidegate.core.wire.revisions import LEGACY, MODERN, SUPPORTED
from tidegate.diagnostics.inspector.target import InspectedServer
from tidegate.diagnostics.inspector.wire_log import LoggedConnection
from tidegate.diagnostics.lint.codes import LintCode
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.errors import UpstreamError

_FAKE_REVISION = "2001-01-01"
_TIMEOUT_MARGIN_SECONDS = 3


def negotiated_revision(connection: UpstreamConnection) -> object:
    """Return the revision that the server named, even if it is nonsense that the connection itself overlooks."""
    return MODERN if connection.revision == MODERN else connection.handshake_result.get("protocolVersion")


class RevisionProber:
    """Opens connections to one server, and records which revisions it agreed to."""

    def __init__(self, target: InspectedServer) -> None:
        self._target = target
        self._supported: dict[str, bool] = {}
        self._probe_timeout = target.server.start_timeout

    @asynccontextmanager
    async def first_connection(self, requested: str | None) -> AsyncIterator[LoggedConnection]:
        """Open the main connection.

        Raises `UpstreamError` if the server chooses another revision than the requested one.
        """
        started = time.monotonic()
        async with self._target.connect(requested) as connection:
            # A server that ignores a revision should not cost a whole timeout for each.
            self._probe_timeout = min(self._probe_timeout, 3 * (time.monotonic() - started) + _TIMEOUT_MARGIN_SECONDS)
            self._record(requested or MODERN, connection)
            if requested and negotiated_revision(connection) != requested:
                raise UpstreamError(f"was asked for {requested}, and chose {negotiated_revision(connection)}")
            yield connection

    async def probe_all(self) -> list[str]:
        """Try each revision that is still unknown, and return the supported ones.

        Only one connection is open at a time, since a process may hold a port or a lock.
        """
        for revision in SUPPORTED:
            if revision not in self._supported:
                await self._probe(revision)
        if all(self._supported[revision] for revision in LEGACY) and await self._probe(_FAKE_REVISION):
            problem = f"agrees to the made-up revision {_FAKE_REVISION}, so its claims prove little"
            self._target.wire_log.report_problem(LintCode.ANY_REVISION, problem)
        return [revision for revision in SUPPORTED if self._supported[revision]]

    async def _probe(self, revision: str) -> bool:
        try:
            async with self._target.connect(revision, self._probe_timeout) as connection:
                self._record(revision, connection)
        except UpstreamError:
            self._supported[revision] = False
        return self._supported[revision]

    def _record(self, requested: str, connection: UpstreamConnection) -> None:
        self._supported[requested] = False
        if isinstance(chosen := negotiated_revision(connection), str):
            self._supported[chosen] = True
