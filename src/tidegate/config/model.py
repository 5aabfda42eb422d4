"""A config as the rest of the gateway sees it, whichever dialect it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tidegate.wire.capabilities import ASKABLE

Isolation = Literal["client", "user", "shared"]


@dataclass(frozen=True)
class Command:
    """A server that the gateway starts, and speaks to over stdio."""

    program: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """Laid over the base environment. None takes a variable out of it."""
    cwd: Path | None = None


@dataclass(frozen=True)
class Remote:
    """A server that is reached over HTTP."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class ToolConfig:
    alias: str | None = None
    """The tool's whole name at `/mcp`, in place of `PREFIX__NAME`."""
    hide: bool = False


@dataclass(frozen=True)
class ServerConfig:
    name: str
    address: Command | Remote
    prefix: str
    isolation: Isolation = "client"
    timeout: float = 60.0
    """Seconds that a call may stay silent. Progress starts them again."""
    max_timeout: float = 3600.0
    """Seconds that a call may take, whatever its progress. Never below `timeout`."""
    start_timeout: float = 120.0
    idle_timeout: float = 1800.0
    may_ask: frozenset[str] = ASKABLE
    """Which of `sampling`, `elicitation` and `roots` it may ask of clients."""
    is_may_ask_given: bool = False
    tools: Mapping[str, ToolConfig] = field(default_factory=dict)
    only_tools: frozenset[str] | None = None
    """From a client's allow-list: every other tool is hidden."""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """Values given to this server that must not be shown."""


@dataclass(frozen=True)
class KeyConfig:
    key: str = field(repr=False)
    user: str
    groups: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Limits:
    max_message: int = 32_000_000
    max_name: int = 48
    """Leaves room under the model APIs' 64 characters for a client's own `mcp__tidegate__`."""
    input_timeout: float = 900.0
    """Seconds that a client has to answer a server's question."""


@dataclass(frozen=True)
class Config:
    servers: Mapping[str, ServerConfig]
    path: Path | None = None
    public_url: str | None = None
    """Without a trailing slash."""
    allowed_hosts: tuple[str, ...] = ()
    """Lower-case host names, with no port, accepted beside loopback and that of `public_url`."""
    allowed_origins: tuple[str, ...] = ()
    """Lower-case `scheme://host[:port]`."""
    keys: tuple[KeyConfig, ...] = ()
    limits: Limits = Limits()
    unusable: Mapping[str, str] = field(default_factory=dict)
    """Entries of a client's file that cannot be served, each with its file, line and remedy."""
    notes: tuple[str, ...] = ()
    """What was passed over on purpose, such as a disabled entry."""

    def for_other_machines(self) -> "Config":
        """Their roots are no paths here, and a command might take them as leave to go there."""
        servers = {
            name: replace(server, may_ask=server.may_ask - {"roots"})
            if isinstance(server.address, Command) and not server.is_may_ask_given
            else server
            for name, server in self.servers.items()
        }
        return replace(self, servers=servers)
