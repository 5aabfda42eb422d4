"""Sending one tool call, resource read or prompt request."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.header_params import InvalidHeaderParam, header_params_of
from tidegate.catalog.kinds import ListKind
from tidegate.core.advice import Advice
from tidegate.core.call import Call, Caller, ClientTraits, Continuation, Subject
from tidegate.core.principal import LOCAL
from tidegate.core.tasks import TaskSet
from tidegate.core.wire import capabilities
from tidegate.core.wire.codec import Object, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH, RpcError
from tidegate.core.wire.revisions import Era
from tidegate.diagnostics.inspector.lists import ListReader
from tidegate.diagnostics.inspector.target import InspectedServer, RevisionProber
from tidegate.diagnostics.lint.codes import LintCode
from tidegate.diagnostics.lint.definitions import name_of
from tidegate.diagnostics.lint.messages import check_result
from tidegate.upstream.client.calls import CallEncoder, validate_result
from tidegate.upstream.client.connection import PendingCall, Timeouts, UpstreamConnection
from tidegate.upstream.errors import UpstreamError

_MAX_ROUNDS = 20


@dataclass
class InvocationResult:
    """The outcome of one request, with secrets redacted."""

    is_connected: bool = False
    result: Any = None
    """The result as the server sent it."""
    normalised: Object | None = None
    """The result in the gateway's internal form, if it is well-formed."""
    error: Object | None = None
    suggested_tool: str | None = None
    """The listed tool that may have been meant, if the server lists none of the given name."""
    failures: list[Advice] = field(default_factory=list)


async def invoke(target: InspectedServer, revision: str | None, method: str, params: Object) -> InvocationResult:
    """Connect, send one request and lint its result.

    The arguments go unchecked, so that the server's checks can be tried.
    """
    outcome, wire_log = InvocationResult(), target.wire_log
    name = wire_log.redact(params.get("name") or params.get("uri", ""))
    try:
        async with RevisionProber(target).first_connection(revision) as connection:
            outcome.is_connected = True
            tools = await _list_tools(target, connection) if method == "tools/call" else {}
            tool = tools.get(params.get("name", ""))
            if not tool and (similar := get_close_matches(name, tools)):
                outcome.suggested_tool = wire_log.redact(similar[0])
            result = await _send(target, connection, method, params, _catalog_entry(tool) if tool else None)
    except RpcError as error:
        outcome.error = wire_log.redact(error.body)
    except UpstreamError as error:
        cause = (LintCode.REQUEST_FAILED, name) if outcome.is_connected else (LintCode.UNREACHABLE,)
        outcome.failures.append(target.advice_for_error(error, *cause))
    else:
        outcome.result = wire_log.redact(result)
        try:
            normalised = _normalise_result(method, result)
        except RpcError as error:
            outcome.error = error.body
        except UpstreamError as error:
            outcome.failures.append(target.advice_for_error(error, LintCode.INVALID_RESULT, name))
        else:
            outcome.normalised = wire_log.redact(normalised)
            wire_log.report(check_result(normalised, tool and tool.get("outputSchema")), name)
    return outcome


def _normalise_result(method: str, result: Any) -> Object:
    copy = decode(encode(result), MAX_REPLY_DEPTH)
    normalised = validate_result(method, copy, capabilities.NONE)
    if normalised["resultType"] != "complete":
        raise UpstreamError("sent a kind of result that its revision does not have")
    return normalised


async def _list_tools(target: InspectedServer, connection: UpstreamConnection) -> dict[str, Object]:
    reader = ListReader(ListKind.TOOLS, connection, target.wire_log)
    with suppress(UpstreamError):  # A tool may work though its list does not.
        await reader.read(target.server.timeout)
    return {name: tool for tool in reader.items if (name := name_of(ListKind.TOOLS, tool))}


def _catalog_entry(tool: Object) -> CatalogEntry:
    """Build the entry from which `CallEncoder` learns which arguments go in headers, and whether to ask for a task."""
    name, execution = tool["name"], tool.get("execution")
    entry = CatalogEntry(name, Subject("", "tool", name), name, tool, tool)
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        entry = replace(entry, task_support="required")
    with suppress(InvalidHeaderParam):
        entry = replace(entry, mirrors=header_params_of(tool.get("inputSchema")))
    return entry


async def _send(
    target: InspectedServer, connection: UpstreamConnection, method: str, params: Object, entry: CatalogEntry | None
) -> Any:
    async def connected() -> UpstreamConnection:
        return connection

    background, server = TaskSet(), target.server
    encoder, timeouts = CallEncoder(connected, background), Timeouts(server.timeout, server.max_timeout)
    call = Call(Caller(LOCAL, ClientTraits(connection.era)), method, params)
    try:
        if connection.era is Era.LEGACY:
            return await encoder.send_legacy(connection, PendingCall(call), params, entry, timeouts)
        for number in range(_MAX_ROUNDS):
            result = await encoder.send_modern(
                connection, PendingCall(call), params, entry, capabilities.NONE, timeouts
            )
            if not _is_continuation_only(result):
                return result
            call.continuation = Continuation(None, number + 2, "", None, result["requestState"])
        raise UpstreamError(f"was still unfinished after {_MAX_ROUNDS} rounds")
    finally:
        await background.drain(timeout=1)


def _is_continuation_only(result: Any) -> bool:
    is_unfinished = isinstance(result, dict) and result.get("resultType") == "input_required"
    return is_unfinished and "requestState" in result and not result.get("inputRequests")
