"""The server under inspection, and connections to it in a chosen revision."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tidegate.config.limits import Limits
from tidegate.config.servers import ServerConfig
from tidegate.core.advice import Advice
from tidegate.core.call import ClientTraits
from tidegate.core.text import shorten
from tidegate.core.wire.revisions import MODERN, Era
from tidegate.diagnostics.inspector.wire_log import EchoCallback, LoggedConnection, WireLog
from tidegate.diagnostics.lint.codes import SERVER_SUBJECT, LintCode
from tidegate.upstream.client.dialer import Dialer, EraSupport
from tidegate.upstream.connectors import connector_for
from tidegate.upstream.connectors.base import ConnectorDeps
from tidegate.upstream.errors import GatewayPhrase, UpstreamError, UpstreamHttpError
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.transports.base import TransportFactory

# The transports' errors refer to the gateway and its config, and the inspector has neither.
_INSPECTOR_PHRASES = {
    GatewayPhrase.TIMEOUT_SETTING: "(--timeout)",
    GatewayPhrase.CHECK_HEADERS: "it wants other credentials",
    GatewayPhrase.CORRECT_URL: "give its final address",
    GatewayPhrase.MESSAGE_LIMIT_SETTING: "the limit",
    GatewayPhrase.OWN_SESSION: "the inspector's session",
}
_AUTH_HINT = "Give them as in --header 'Authorization: Bearer TOKEN'."


class InspectedServer:
    """The server under inspection, with the wire log that all its connections share."""

    def __init__(self, server: ServerConfig, echo: EchoCallback | None) -> None:
        self.server = server
        self.wire_log = WireLog(server.secrets, echo)

    @asynccontextmanager
    async def connect(self, revision: str | None, timeout: float | None = None) -> AsyncIterator[LoggedConnection]:
        """Open a connection that asks for this revision, or else for the newest. The server may settle on another."""
        # Only sandboxed and locked servers use a launcher's folder.
        launcher = Launcher(Path())
        connector = connector_for(ConnectorDeps(self.server, Limits.max_message, launcher, self.wire_log))
        era = Era.MODERN if revision in (None, MODERN) else Era.LEGACY
        eras = EraSupport({era: True} if era is Era.LEGACY else {})  # Spares a second start after a refusal.

        def new_connection(new_transport: TransportFactory) -> LoggedConnection:
            connection = LoggedConnection(new_transport, self.wire_log)
            if revision and era is Era.LEGACY:
                connection.proposed_revisions = [revision]
            return connection

        try:
            dialer = Dialer(eras, ClientTraits(era), timeout or self.server.start_timeout, new_connection)
            connection = await connector.connect(dialer)
            assert isinstance(connection, LoggedConnection)
            try:
                yield connection
            finally:
                await connection.close()
        finally:
            await launcher.close()

    def advice_for_error(self, error: UpstreamError, code: LintCode, subject: str = SERVER_SUBJECT) -> Advice:
        """Turn a transport's error into advice, redacted and worded for the inspector's user."""
        problem = self.wire_log.redact(str(error))
        for old, new in _INSPECTOR_PHRASES.items():
            problem = problem.replace(old, new)
        advice = code.to_advice(subject, shorten(problem, 500))
        is_unauthorized = isinstance(error, UpstreamHttpError) and error.status in (401, 403)
        return advice._replace(fix=_AUTH_HINT) if is_unauthorized else advice
