"""One call, read or get. Its arguments go as they are, so that the server's checks can be tried."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from tidegate.catalog.kinds import Kind
from tidegate.catalog.mirrors import InvalidMirror, mirrors_of
from tidegate.catalog.shelf import Item
from tidegate.core.advice import Advice
from tidegate.core.background import Background
from tidegate.core.call import Call, Caller, Continuation, Traits
from tidegate.core.principal import LOCAL
from tidegate.core.subject import Subject
from tidegate.inspector.listing import Listing
from tidegate.inspector.revisions import Revisions
from tidegate.inspector.target import Target
from tidegate.lint.codes import Code
from tidegate.lint.listings import name_of
from tidegate.lint.messages import result_faults
from tidegate.upstream.answers import checked_result
from tidegate.upstream.connection import Connection
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.exchange import Patience
from tidegate.upstream.party import Party
from tidegate.upstream.sending import Sender
from tidegate.wire import capabilities
from tidegate.wire.codec import Object, decode, encode
from tidegate.wire.jsonrpc import MAX_REPLY_DEPTH, RpcError
from tidegate.wire.revisions import Era

_MAX_ROUNDS = 20


@dataclass
class Outcome:
    is_reached: bool = False
    result: Any = None
    """As it was sent."""
    tidied: Object | None = None
    """The result in the gateway's one shape, if it is well-formed."""
    error: Object | None = None
    nearest: str | None = None
    """The listed tool that may have been meant."""
    failures: list[Advice] = field(default_factory=list)


async def attempt(target: Target, wanted: str | None, method: str, params: Object) -> Outcome:
    outcome, witness = Outcome(), target.witness
    name = witness.hidden(params.get("name") or params.get("uri", ""))
    try:
        async with Revisions(target).first_connection(wanted) as connection:
            outcome.is_reached = True
            tools = await _tools(target, connection) if method == "tools/call" else {}
            tool = tools.get(params.get("name", ""))
            if not tool and (similar := get_close_matches(name, tools)):
                outcome.nearest = witness.hidden(similar[0])
            result = await _send(target, connection, method, params, _item(tool) if tool else None)
    except RpcError as error:
        outcome.error = witness.hidden(error.body)
    except UpstreamError as error:
        cause = (Code.REQUEST_FAILED, name) if outcome.is_reached else (Code.UNREACHABLE,)
        outcome.failures.append(target.advice_on(error, *cause))
    else:
        outcome.result = witness.hidden(result)
        try:
            tidied = _tidied(method, result)
        except RpcError as error:
            outcome.error = error.body
        except UpstreamError as error:
            outcome.failures.append(target.advice_on(error, Code.INVALID_RESULT, name))
        else:
            outcome.tidied = witness.hidden(tidied)
            witness.note(result_faults(tidied, tool and tool.get("outputSchema")), name)
    return outcome


def _tidied(method: str, result: Any) -> Object:
    copy = decode(encode(result), MAX_REPLY_DEPTH)
    tidied = checked_result(method, copy, capabilities.NONE)
    if tidied["resultType"] != "complete":
        raise UpstreamError("sent a kind of result that its revision does not have")
    return tidied


async def _tools(target: Target, connection: Connection) -> dict[str, Object]:
    listing = Listing(Kind.TOOLS, connection, target.witness)
    with suppress(UpstreamError):  # A tool may work though its list does not.
        await listing.read(target.server.timeout)
    return {name: tool for tool in listing.items if (name := name_of(Kind.TOOLS, tool))}


def _item(tool: Object) -> Item:
    """Tells the sender which arguments go in headers, and whether to ask for a task."""
    name, execution = tool["name"], tool.get("execution")
    item = Item(name, Subject("", "tool", name), name, tool, tool)
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        item = replace(item, task_support="required")
    with suppress(InvalidMirror):
        item = replace(item, mirrors=mirrors_of(tool.get("inputSchema")))
    return item


async def _send(
    target: Target, connection: Connection, method: str, params: Object, item: Item | None
) -> Any:
    async def connected() -> Connection:
        return connection

    background, server = Background(), target.server
    sender = Sender(Patience(server.timeout, server.max_timeout), connected, background)
    call = Call(Caller(LOCAL, Traits(connection.era)), method, params)
    try:
        if connection.era is Era.LEGACY:
            return await sender.legacy(connection, Party(call), params, item)
        for number in range(_MAX_ROUNDS):
            result = await sender.modern(connection, Party(call), params, item, capabilities.NONE)
            if not _only_wants_another_round(result):
                return result
            call.resumes = Continuation(None, number + 2, "", None, result["requestState"])
        raise UpstreamError(f"was still unfinished after {_MAX_ROUNDS} rounds")
    finally:
        await background.finish(within=1)


def _only_wants_another_round(result: Any) -> bool:
    is_unfinished = isinstance(result, dict) and result.get("resultType") == "input_required"
    return is_unfinished and "requestState" in result and not result.get("inputRequests")
