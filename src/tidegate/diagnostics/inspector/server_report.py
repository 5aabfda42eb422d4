"""The report on a server: all that it says about itself, and what is wrong with that. No tool is called."""

from dataclasses import dataclass, field
from typing import Any

from tidegate.catalog.kinds import ListKind
from tidegate.core.advice import Advice
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.inspector.lists import ListReader
from tidegate.diagnostics.inspector.target import InspectedServer, RevisionProber
from tidegate.diagnostics.inspector.wire_log import LoggedConnection
from tidegate.diagnostics.lint import lint_list
from tidegate.diagnostics.lint.codes import LintCode
from tidegate.diagnostics.lint.messages import check_handshake
from tidegate.upstream.errors import TimedOut, UpstreamError
from tidegate.upstream.transports.sse import SseTransport
from tidegate.upstream.transports.stdio import StdioTransport


@dataclass
class ServerReport:
    """A server's handshake, lists and supported revisions, with secrets redacted."""

    transport: str | None = None
    revision: str | None = None
    """The revision in which the lists were read. None if the server could not be reached."""
    revisions: list[str] = field(default_factory=list)
    handshake: Object = field(default_factory=dict)
    lists: dict[ListKind, list[Any]] = field(default_factory=lambda: {kind: [] for kind in ListKind})
    failures: list[Advice] = field(default_factory=list)
    stderr_tail: list[str] = field(default_factory=list)
    """The last lines that the process printed, if anything failed."""

    def lint(self) -> list[Advice]:
        return [advice for kind, items in self.lists.items() for advice in lint_list(kind, items)]


async def inspect_server(target: InspectedServer, revision: str | None) -> ServerReport:
    """Connect, read every list, and then probe the other revisions. Failures go into the report, and are not raised."""
    report, prober, wire_log = ServerReport(), RevisionProber(target), target.wire_log
    try:
        async with prober.first_connection(revision) as connection:
            assert connection.revision
            report.transport, report.revision = _transport_name(connection), connection.revision
            report.handshake = _redact_and_report(target, "greeting", connection.handshake_result)
            wire_log.report(check_handshake(report.handshake, report.revision))
            await _read_lists(target, connection, report)
    except UpstreamError as error:
        report.failures.append(target.advice_for_error(error, LintCode.UNREACHABLE))
    if report.failures:
        report.stderr_tail = wire_log.lines()
    if report.transport == "sse":
        wire_log.report_problem(LintCode.OLD_TRANSPORT, "speaks only the deprecated HTTP+SSE transport")
    if report.revision:
        report.revisions = await prober.probe_all()
    return report


async def _read_lists(target: InspectedServer, connection: LoggedConnection, report: ServerReport) -> None:
    for kind in ListKind:
        reader, failure = ListReader(kind, connection, target.wire_log), None
        try:
            await reader.read(target.server.timeout)
        except UpstreamError as error:
            failure = error
            report.failures.append(target.advice_for_error(error, LintCode.LIST_FAILED, kind.method))
        report.lists[kind] = _redact_and_report(target, kind, reader.items)
        if failure and (isinstance(failure, TimedOut) or connection.ended.done()):
            return


def _redact_and_report(target: InspectedServer, source: str, value: Any) -> Any:
    if (shown := target.wire_log.redact(value)) != value:
        problem = f"repeats a secret that it was given, in its {source}"
        target.wire_log.report_problem(LintCode.EXPOSED_CREDENTIAL, problem)
    return shown


def _transport_name(connection: LoggedConnection) -> str:
    if isinstance(connection.inner_transport, StdioTransport):
        return "stdio"
    return "sse" if isinstance(connection.inner_transport, SseTransport) else "http"
