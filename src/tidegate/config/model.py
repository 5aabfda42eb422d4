"""A config as the rest of the gateway sees it, whichever dialect it was written in."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from tidegate.config.auth.model import AccountConfig, AuthConfig
from tidegate.config.conditions import Condition
from tidegate.config.runners import PackageEcosystem
from tidegate.core.hosts import is_loopback
from tidegate.core.labels import NO_LABELS, Labels
from tidegate.core.wire.capabilities import ASKABLE
from tidegate.core.wire.codec import Object

Isolation = Literal["client", "user", "shared"]


@dataclass(frozen=True)
class SandboxConfig:
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    has_network: bool = False
    config_file: Path | None = None
    """Kept from the server, like the data folder: it holds the others' secrets."""
    secret_files: frozenset[Path] = frozenset()
    """So are these, from which the config takes values."""


@dataclass(frozen=True)
class LockedPackage:
    """What the lock says that an `npx` or `uvx` command is to run."""

    manager: PackageEcosystem
    name: str
    version: str
    integrity: tuple[str, ...]
    """A release on PyPI has several files, each with its hash."""


@dataclass(frozen=True)
class Command:
    """A server that the gateway starts, and speaks to over stdio."""

    program: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """Laid over the base environment. None takes a variable out of it."""
    cwd: Path | None = None
    sandbox: SandboxConfig | None = None
    package: LockedPackage | None = None
    start_error: str | None = None
    """Why it cannot start, if it stands in for a server whose entry lacks a variable or file."""


@dataclass(frozen=True)
class Remote:
    """A server that is reached over HTTP."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class Rate(NamedTuple):
    calls: int
    seconds: int

    def __str__(self) -> str:
        return f"{self.calls} calls in {self.seconds} s"


@dataclass(frozen=True)
class ParameterSlot:
    """Where a narrow tool's parameter goes among its source's arguments."""

    parameter: str


@dataclass(frozen=True)
class NarrowToolConfig:
    source: str
    schema: Object
    arguments: Object = field(repr=False)


@dataclass(frozen=True)
class ToolConfig:
    alias: str | None = None
    """The tool's whole name at `/mcp`, in place of `PREFIX__NAME`."""
    hide: bool = False
    description: str | None = None
    rate: Rate | None = None
    """For each user."""
    total_rate: Rate | None = None
    max_output: int | None = None
    narrowing: NarrowToolConfig | None = None
    labels: Labels = NO_LABELS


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
    """Every other tool is hidden."""
    secrets: Set[str] = field(default=frozenset(), repr=False)
    """Values given to this server that must not be shown."""
    given: Mapping[str, frozenset[str]] = field(default_factory=dict, repr=False, compare=False)
    """Every value in its entry, with the names that it stands under."""
    files: frozenset[Path] = frozenset()
    """Those that its values were read from, and perhaps others'."""
    rate: Rate | None = None
    """For each user."""
    total_rate: Rate | None = None
    max_output: int | None = None
    owner: str | None = None
    wants_identity: bool = False
    denied_names: frozenset[str] = frozenset()
    """What `deny` rules name in full. A mistyped one would deny nothing."""
    account: AccountConfig | None = None
    labels: Labels = NO_LABELS
    """For its resources and prompts, and where its tools have none of their own."""
    known_as: str | None = None
    """Whose shipped labels it has, or `none`. Without this, its address tells."""
    sink: bool | None = None
    pin: bool = True
    locked: Mapping[str, Mapping[str, frozenset[str]]] | None = None
    """The digests that the lock allows, by kind and name."""

    @cached_property
    def has_rates(self) -> bool:
        tools = self.tools.values()
        return bool(self.rate or self.total_rate or any(t.rate or t.total_rate for t in tools))

    @cached_property
    def is_local(self) -> bool:
        address = self.address
        return isinstance(address, Command) or is_loopback(urlsplit(address.url).hostname or "")

    @property
    def restart_key(self) -> tuple[object, ...]:
        """What its processes and sessions depend on. The rest can change while they run."""
        timeouts = self.timeout, self.max_timeout, self.start_timeout
        given = self.secrets, self.given
        return self.address, self.isolation, self.may_ask, given, self.account, timeouts

    @property
    def catalog_key(self) -> tuple[object, ...]:
        labels = self.labels, self.known_as, self.sink
        return self.prefix, self.tools, self.only_tools, labels, self.pin, self.locked

    def hides(self, name: str) -> bool:
        tool = self.tools.get(name, ToolConfig())
        is_left_out = self.only_tools is not None and name not in self.only_tools
        return tool.hide or (is_left_out and not tool.narrowing)


class AccessPattern(NamedTuple):
    server: str
    kind: str
    """`any`, `resource`, `tool`, `prompt`, or `named` for both of the last two."""
    glob: str


@dataclass(frozen=True, eq=False)
class AccessRule:
    allows: bool
    patterns: tuple[AccessPattern, ...]
    to: frozenset[str]
    when: Condition | None
    line: int


@dataclass(frozen=True)
class AuditConfig:
    records_arguments: bool = True
    retention: float | None = None
    """Seconds, or None for ever."""
    checkpoints: Path | None = None


class GuardMode(StrEnum):
    OBSERVE = "observe"
    BALANCED = "balanced"
    STRICT = "strict"


class ApprovalAction(StrEnum):
    """What a person can do about a held call."""

    APPROVE = "approve"
    TRUST = "trust"
    ALLOW = "allow"
    CLEAR = "clear"


SELF = "self"
"""Among approvers, the user whose call it is."""


@dataclass(frozen=True)
class WebhookConfig:
    url: str = field(repr=False)
    secret: str = field(repr=False)
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class GuardConfig:
    mode: GuardMode = GuardMode.BALANCED
    trusted: frozenset[str] = frozenset()
    always_tainted: frozenset[str] = frozenset()
    approvers: Mapping[ApprovalAction, frozenset[str]] = field(default_factory=dict)
    """An act that is left out is for the user and the administrators."""
    approval_timeout: float = 3600.0
    webhook: WebhookConfig | None = None


@dataclass(frozen=True)
class KeyConfig:
    key: str = field(repr=False)
    user: str
    groups: frozenset[str] = frozenset()
    client: str | None = None


@dataclass(frozen=True)
class Limits:
    max_message: int = 32_000_000
    max_name: int = 48
    """Leaves room under the model APIs' 64 characters for a client's own `mcp__tidegate__`."""
    input_timeout: float = 900.0
    """Seconds that a client has to answer a server's question."""
    max_output: int = 100_000
    max_in_flight: int = 1024
    rate: Rate | None = None
    """This and the calls in flight are for each user."""


@dataclass(frozen=True)
class PostgresConfig:
    url: str
    """With neither the password nor the options, so that it can be shown."""
    password: str | None = field(default=None, repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class CacheConfig:
    url: str = field(repr=False)
    passwords: frozenset[str] = field(repr=False)
    """As it is written, and as it is meant."""
    host_port: str
    has_tls: bool


@dataclass(frozen=True)
class Config:
    servers: Mapping[str, ServerConfig]
    path: Path | None = None
    digest: str | None = None
    """The SHA-256 of the file's text, by which the audit says what was in force."""
    public_url: str | None = None
    """Without a trailing slash."""
    allowed_hosts: tuple[str, ...] = ()
    """Lower-case host names, with no port, accepted beside loopback and that of `public_url`."""
    allowed_origins: tuple[str, ...] = ()
    """Lower-case `scheme://host[:port]`."""
    keys: tuple[KeyConfig, ...] = ()
    auth: AuthConfig = field(default_factory=AuthConfig)
    admins: frozenset[str] | None = None
    access: tuple[AccessRule, ...] | None = None
    """None lets every caller use everything."""
    profiles: Mapping[str, tuple[AccessPattern, ...]] = field(default_factory=dict)
    database: PostgresConfig | None = None
    """None is SQLite, in the data folder."""
    audit: AuditConfig = AuditConfig()
    limits: Limits = Limits()
    cache: CacheConfig | None = None
    guard: GuardConfig = GuardConfig()
    embeddings: str | None = None
    """The hub name or the folder of the model by which tools are also searched."""
    unusable: Mapping[str, str] = field(default_factory=dict)
    """Entries of a client's file that cannot be served, each with its file, line and remedy."""
    notes: tuple[str, ...] = ()
    """What was passed over on purpose, such as a disabled entry."""

    own_secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """The gateway's, from its environment."""
    files: frozenset[Path] = frozenset()
    """Those that its values were read from."""

    @property
    def issuer(self) -> str:
        return self.public_url or "tidegate"

    def secrets(self) -> set[str]:
        """All that a log must not show."""
        given = {secret for server in self.servers.values() for secret in server.secrets}
        return given | self.gateway_secrets()

    def gateway_secrets(self) -> set[str]:
        own = {key.key for key in self.keys} | self.auth.secrets() | self.own_secrets
        if self.cache:
            own |= self.cache.passwords
        if webhook := self.guard.webhook:
            own |= {webhook.secret, webhook.url}
        if self.database and self.database.password:
            own.add(self.database.password)
        return own

    def for_remote_clients(self) -> "Config":
        """Their roots are no paths here, and a command might take them as leave to go there."""
        servers = {
            name: replace(server, may_ask=server.may_ask - {"roots"})
            if isinstance(server.address, Command) and not server.is_may_ask_given
            else server
            for name, server in self.servers.items()
        }
        return replace(self, servers=servers)
