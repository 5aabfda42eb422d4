"""One call on one connection, as that connection's revision wants it sent."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.call import Call
from tidegate.core.tasks import TaskSet
from tidegate.core.wire import capabilities, levels, questions, routing
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError
from tidegate.core.wire.revisions import MODERN
from tidegate.core.wire.routing import Mirrors
from tidegate.upstream.client import responses, task_poller
from tidegate.upstream.client.connection import Timeouts, UpstreamConnection
from tidegate.upstream.client.pending_call import PendingCall


class CallEncoder:
    def __init__(
        self, timeouts: Timeouts, get_connection: Callable[[], Awaitable[UpstreamConnection]], background: TaskSet
    ) -> None:
        self._timeouts = timeouts
        self._get_connection = get_connection
        self._background = background

    async def send_modern(
        self,
        connection: UpstreamConnection,
        pending_call: PendingCall,
        params: Object,
        item: CatalogEntry | None,
        client_caps: bytes,
    ) -> Any:
        """`told` is what the server is to know of the caller's capabilities."""
        call = pending_call.first_round
        if call.continuation or "inputResponses" in params:
            params = _next_round_params(call, params)
        headers = None
        if connection.transport.has_streams and (call.headers or (item and item.mirrors)):
            headers = _parameter_headers(call, params, item.mirrors if item else {})
        if call.on_task:
            client_caps = capabilities.with_tasks(client_caps)
        send, method = connection.request, call.method
        try:
            result = await send(method, params, self._timeouts, client_caps, pending_call, headers)
        except RpcError as error:
            if method == "resources/read" and error.code == INVALID_PARAMS:
                raise error.recoded(RESOURCE_NOT_FOUND) from None
            if call.on_task or method != "tools/call" or not task_poller.is_tasks_required_error(error):
                raise
            client_caps = capabilities.with_tasks(client_caps)
            result = await send(method, params, self._timeouts, client_caps, pending_call, headers)
        if type(result) is dict and result.get("resultType") == "task" and method == "tools/call":
            client_caps = capabilities.with_tasks(client_caps)

            async def request(method: str, params: Object, timeouts: Timeouts) -> Any:
                return await (await self._get_connection()).request(method, params, timeouts, client_caps)

            return await self._task_poller(request, pending_call).run_modern(result, client_caps)
        return result

    async def send_legacy(
        self, connection: UpstreamConnection, pending_call: PendingCall, params: Object, item: CatalogEntry | None
    ) -> Any:
        call = pending_call.first_round
        if call.continuation or "inputResponses" in params:
            # To send it would be to run the tool a second time.
            raise RpcError(INVALID_PARAMS, "These inputResponses belong to no running call.")
        if call.log_level:
            await self._lower_log_level(connection, call.log_level)
        if not (item and item.task_support and _should_run_as_task(call, item, connection)):
            return await connection.request(call.method, params, self._timeouts, pending_call=pending_call)
        params = params | {"task": {"ttl": round(self._timeouts.total * 1000)}}
        result = await connection.request(call.method, params, self._timeouts, pending_call=pending_call)
        if type(result) is not dict or type(result.get("task")) is not dict:
            return result

        async def request(method: str, params: Object, timeouts: Timeouts) -> Any:
            now = await self._get_connection()
            return await now.request(method, params, timeouts, pending_call=pending_call)

        return await self._task_poller(request, pending_call).run_legacy(result["task"])

    def _task_poller(self, request: task_poller.SendRequest, pending_call: PendingCall) -> task_poller.TaskPoller:
        return task_poller.TaskPoller(request, pending_call, self._timeouts, self._background)

    async def _lower_log_level(self, connection: UpstreamConnection, level: str) -> None:
        """A session has one level, so it gets the lowest, and each caller's is kept to here."""
        current = connection.log_level
        if "logging" in connection.server_capabilities and not (current and levels.admits(current, level)):
            connection.log_level = level
            with suppress(RpcError):
                await responses.await_preflight(
                    connection.request("logging/setLevel", {"level": level}, self._timeouts)
                )


def _should_run_as_task(call: Call, tool: CatalogEntry, connection: UpstreamConnection) -> bool:
    wants_task = tool.task_support == "required" or call.wants_task
    return wants_task and task_poller.supports_tasks(connection.server_capabilities)


def _next_round_params(call: Call, params: Object) -> Object:
    for refusal in (call.input_errors or {}).values():
        raise responses.unanswered_question_error(refusal)
    params = dict(params)
    if input_responses := params.pop("inputResponses", None):
        params["inputResponses"] = {
            key: questions.for_server("", answer, MODERN) for key, answer in input_responses.items()
        }
    if call.continuation and call.continuation.server_state is not None:
        params["requestState"] = call.continuation.server_state
    return params


def _parameter_headers(call: Call, params: Object, header_params: Mirrors) -> dict[str, str]:
    """Those that the tool asks for are made afresh. The caller's others are passed on unread."""
    headers = {
        name: value
        for name, value in (call.headers or {}).items()
        if name not in header_params and routing.decode_value(value) is not None
    }
    if header_params:
        headers |= routing.parameter_headers(header_params, params.get("arguments") or {})
    return headers
