"""The live state of one server: whether it is up, and what it said of itself."""

import asyncio
from collections.abc import Callable

from tidegate.core.text import printable, redact, shorten
from tidegate.core.wire.codec import Object
from tidegate.security import scan
from tidegate.security.filters.chain import FilterChain
from tidegate.security.filters.message import Outbound
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.client.handshake import server_info_text
from tidegate.upstream.connectors.base import Connector
from tidegate.upstream.errors import FailureCode, StaleConnection, UpstreamError
from tidegate.upstream.health import HealthState

_MAX_ERROR_CHARS = 300


class UpstreamStatus:
    """Collects what a server's instances, lists and calls find out about it.

    `on_change` is called when start-up ends, and from then on whenever the problem changes.
    """

    def __init__(self, connector: Connector, chain: FilterChain, on_change: Callable[[], None]) -> None:
        self.revision: str | None = None
        """The MCP revision of its latest connection. None until it has come up once."""
        self.capabilities: Object = {}
        self.description = ""
        """What the server says that it is. This is not pinned, so no model may be shown it."""
        self.problem: str | None = None
        self.failure: FailureCode | None = None
        self.startup_done = False
        """Whether it has either listed its tools or failed, once."""
        self.first_attempt_done = asyncio.Event()
        self._connector = connector
        self._chain = chain
        self._on_change = on_change
        self._is_closing = False

    @property
    def state(self) -> HealthState:
        if self.problem and self.needs_sign_in:
            return "personal"
        return "failed" if self.problem else "ready" if self.startup_done else "starting"

    @property
    def needs_sign_in(self) -> bool:
        credential = self._connector.credential
        return credential is not None and credential.needs_sign_in

    def describe_error(self, error: UpstreamError) -> str:
        """Return the error's message in a form that is safe to show: masked, filtered and short."""
        # Redact before cutting: half a secret would not be recognised.
        message = redact(str(error), self._connector.secrets)[: scan.MAX_INLINE_BYTES]
        return printable(shorten(self._chain.apply(Outbound.ERROR, message), _MAX_ERROR_CHARS))

    def set_error(self, error: UpstreamError | None) -> None:
        """Record what is wrong with the server or, with None, that it works again."""
        problem, self.failure = (self.describe_error(error), error.code) if error else (None, None)
        if problem != self.problem:
            self.problem = problem
            if self.startup_done and not self._is_closing:
                self._on_change()

    def on_connected(self, connection: UpstreamConnection) -> None:
        self.revision = connection.revision
        self.capabilities = connection.server_capabilities
        self.description = server_info_text(connection.handshake_result)
        self.first_attempt_done.set()

    def on_failure(self, error: UpstreamError, earlier_failures: int) -> None:
        """Record a connection's end. A lost session is routine, unless it keeps happening."""
        self.first_attempt_done.set()
        if not isinstance(error, StaleConnection) or earlier_failures > 1:
            self.set_error(error)

    def finish_startup(self) -> None:
        self.startup_done = True
        self._on_change()

    def close(self) -> None:
        """Stop reporting changes, and release whoever is waiting for the first attempt."""
        self._is_closing = True
        self.first_attempt_done.set()
