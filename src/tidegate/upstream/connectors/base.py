"""The interface that a kind of upstream implements."""

from collections.abc import Callable, Set
from typing import NamedTuple, Protocol

from tidegate.config.servers import ServerConfig
from tidegate.upstream.accounts.credentials import AccountCredential
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.client.dialer import Dialer
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.process.output_tail import OutputTail


class ConnectorDeps(NamedTuple):
    """What a connector is built from, beside its address."""

    server: ServerConfig
    max_message: int
    launcher: Launcher
    output_tail: OutputTail
    """Takes what the server prints, which operators are shown if it fails."""
    credential_for: Callable[[str], AccountCredential | None] = lambda url: None
    """Makes the credential that the server's `auth` setting describes, for use at the given URL."""


class Connector(Protocol):
    """Connects to one configured server. All instances of that server share it."""

    owns_process: bool
    """Whether each connection is a child process.

    Processes are costly, so the pool keeps fewer, shares them more readily, backs off between starts and restarts one
    that hangs. Other connections are opened on demand.
    """
    display_name: str
    """Where the server is, in a word that is safe to show. Arguments, paths and queries may hold undeclared secrets."""
    secrets: Set[str]
    """The values to mask in the server's errors and logs: those of its config, and any that the connector adds."""
    credential: AccountCredential | None

    async def connect(self, dialer: Dialer) -> UpstreamConnection:
        """Return a connection from `dialer.open` whose handshake is complete, or raise `UpstreamError`."""
