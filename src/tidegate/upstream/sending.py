"""One call on one connection, as that connection's revision wants it sent."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from tidegate.catalog.shelf import Item
from tidegate.core.background import Background
from tidegate.core.call import Call
from tidegate.upstream import answers, tasks
from tidegate.upstream.connection import Connection
from tidegate.upstream.exchange import Patience
from tidegate.upstream.party import Party
from tidegate.wire import capabilities, levels, questions, routing
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError
from tidegate.wire.revisions import MODERN
from tidegate.wire.routing import Mirrors


class Sender:
    def __init__(
        self,
        patience: Patience,
        connected: Callable[[], Awaitable[Connection]],
        background: Background,
    ) -> None:
        self._patience = patience
        self._connected = connected
        self._background = background

    async def modern(
        self, connection: Connection, party: Party, params: Object, item: Item | None, told: bytes
    ) -> Any:
        """`told` is what the server is to know of the caller's capabilities."""
        call = party.opening
        if call.resumes or "inputResponses" in params:
            params = _next_round(call, params)
        headers = None
        if connection.transport.has_streams and (call.headers or (item and item.mirrors)):
            headers = _parameter_headers(call, params, item.mirrors if item else {})
        if call.on_task:
            told = capabilities.with_tasks(told)
        send, method = connection.request, call.method
        try:
            result = await send(method, params, self._patience, told, party, headers)
        except RpcError as error:
            if method == "resources/read" and error.code == INVALID_PARAMS:
                raise error.recoded(RESOURCE_NOT_FOUND) from None
            if call.on_task or method != "tools/call" or not tasks.wants_only_tasks(error):
                raise
            told = capabilities.with_tasks(told)
            result = await send(method, params, self._patience, told, party, headers)
        if type(result) is dict and result.get("resultType") == "task" and method == "tools/call":
            told = capabilities.with_tasks(told)

            async def request(method: str, params: Object, patience: Patience) -> Any:
                return await (await self._connected()).request(method, params, patience, told)

            return await self._follower(request, party).modern(result, told)
        return result

    async def legacy(
        self, connection: Connection, party: Party, params: Object, item: Item | None
    ) -> Any:
        call = party.opening
        if call.resumes or "inputResponses" in params:
            # To send it would be to run the tool a second time.
            raise RpcError(INVALID_PARAMS, "These inputResponses belong to no running call.")
        if call.log_level:
            await self._lower_log_level(connection, call.log_level)
        if not (item and item.task_support and _is_for_a_task(call, item, connection)):
            return await connection.request(call.method, params, self._patience, party=party)
        params = params | {"task": {"ttl": round(self._patience.total * 1000)}}
        result = await connection.request(call.method, params, self._patience, party=party)
        if type(result) is not dict or type(result.get("task")) is not dict:
            return result

        async def request(method: str, params: Object, patience: Patience) -> Any:
            now = await self._connected()
            return await now.request(method, params, patience, party=party)

        return await self._follower(request, party).legacy(result["task"])

    def _follower(self, request: tasks.Request, party: Party) -> tasks.Follower:
        return tasks.Follower(request, party, self._patience, self._background)

    async def _lower_log_level(self, connection: Connection, level: str) -> None:
        """A session has one level, so it gets the lowest, and each caller's is kept to here."""
        current = connection.log_level
        if "logging" in connection.offers and not (current and levels.admits(current, level)):
            connection.log_level = level
            with suppress(RpcError):
                await answers.unsent_if_failed(
                    connection.request("logging/setLevel", {"level": level}, self._patience)
                )


def _is_for_a_task(call: Call, tool: Item, connection: Connection) -> bool:
    is_wanted = tool.task_support == "required" or call.wants_task
    return is_wanted and tasks.takes_tasks(connection.offers)


def _next_round(call: Call, params: Object) -> Object:
    for refusal in (call.refusals or {}).values():
        raise answers.unanswerable(refusal)
    params = dict(params)
    if given := params.pop("inputResponses", None):
        params["inputResponses"] = {
            key: questions.for_server("", answer, MODERN) for key, answer in given.items()
        }
    if call.resumes and call.resumes.server_state is not None:
        params["requestState"] = call.resumes.server_state
    return params


def _parameter_headers(call: Call, params: Object, mirrors: Mirrors) -> dict[str, str]:
    """Those that the tool asks for are made afresh. The caller's others are passed on unread."""
    headers = {
        name: value
        for name, value in (call.headers or {}).items()
        if name not in mirrors and routing.decode_value(value) is not None
    }
    if mirrors:
        headers |= routing.parameter_headers(mirrors, params.get("arguments") or {})
    return headers
