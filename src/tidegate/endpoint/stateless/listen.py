"""`subscriptions/listen`: the stream on which a stateless client receives notifications."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress
from typing import Any

from tidegate.catalog.kinds import ListKind
from tidegate.core.call import Call
from tidegate.core.wire import capabilities, jsonrpc, revisions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RequestId, RpcError
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks.registry import McpTask
from tidegate.endpoint.tasks.stateless import detailed_task_object

MAX_LISTENERS = 20_000
MAX_FILTER_ITEMS = 1_000
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

_LIST_CHANGED_METHODS = {f"{kind.capability}ListChanged": kind.changed_method for kind in ListKind}


class ListenStream:
    """One `subscriptions/listen` request, for list changes, resource updates and task statuses."""

    def __init__(self, state: EndpointState, call: Call, request_id: RequestId) -> None:
        self._state = state
        self._call = call
        self._subscription_meta = {revisions.SUBSCRIPTION_ID: request_id}
        self._buffered: list[Object] | None = []
        """Messages held back until the acknowledgement, which must come first. None once that is sent."""

    async def run(self, stopping: asyncio.Event) -> Object:
        """Subscribe, acknowledge what was accepted, and stream until `stopping` is set or the request is cancelled."""
        requested: Any = self._call.params.get("notifications")
        if type(requested) is not dict:
            raise RpcError(INVALID_PARAMS, "params.notifications must be an object.")
        uris, task_ids = _string_list(requested, "resourceSubscriptions"), _string_list(requested, "taskIds")
        if task_ids and not self._call.takes_tasks:
            raise capabilities.missing_tasks()
        caller, pipeline = self._call.caller, self._state.pipeline
        if pipeline.count_streams(caller.principal) >= MAX_LISTENERS:
            raise RpcError(jsonrpc.INTERNAL_ERROR, "Too many subscriptions. Close some first.")
        accepted: Object = {name: True for name in _LIST_CHANGED_METHODS if requested.get(name) is True}
        with ExitStack() as stack:
            changes = {_LIST_CHANGED_METHODS[name] for name in accepted}
            stack.enter_context(pipeline.open_stream(caller, changes, self._send))
            if uris:
                subscribed = await asyncio.gather(*(self._subscribe(uri, stack.callback) for uri in uris))
                accepted["resourceSubscriptions"] = [uri for uri in subscribed if uri is not None]
            if task_ids:
                are_found = await asyncio.gather(*(self._watch_task(task_id, stack) for task_id in task_ids))
                accepted["taskIds"] = list(compress(task_ids, are_found))
            self._acknowledge(accepted)
            await self._wait_until_done(stopping)
        return {"resultType": "complete", "_meta": self._subscription_meta}

    async def _wait_until_done(self, stopping: asyncio.Event) -> None:
        await stopping.wait()

    async def _subscribe(self, uri: str, add_cleanup: Callable[[Callable[[], None]], object]) -> str | None:
        with suppress(RpcError):
            add_cleanup(
                await self._state.pipeline.subscribe(self._call.caller, uri, self._send, self._call.conversation)
            )
            return uri
        return None

    async def _watch_task(self, task_id: str, stack: ExitStack) -> bool:
        try:
            task = await self._state.task_registry.find(self._call.caller, task_id, self._call.conversation)
        except RpcError:
            return False
        stack.enter_context(task.waiting(partial(self._send_task_status, task)))
        if task.status != "working":
            self._send_task_status(task)
        return True

    def _send_task_status(self, task: McpTask) -> None:
        self._send(jsonrpc.notification("notifications/tasks", detailed_task_object(task)))

    def _acknowledge(self, accepted: Object) -> None:
        buffered, self._buffered = self._buffered or [], None
        for message in (jsonrpc.notification(ACKNOWLEDGED, {"notifications": accepted}), *buffered):
            self._send(message)

    def _send(self, message: Object) -> None:
        if self._buffered is None:
            params = message.get("params") or {}
            stamped = params | {"_meta": params.get("_meta", {}) | self._subscription_meta}
            self._call.notify(jsonrpc.notification(message["method"], stamped))
        elif len(self._buffered) < MAX_FILTER_ITEMS:
            self._buffered.append(message)


def _string_list(requested: Object, field: str) -> list[str]:
    names = requested.get(field) or []
    if type(names) is not list or any(type(name) is not str for name in names):
        raise RpcError(INVALID_PARAMS, f"params.notifications.{field} must be a list of strings.")
    if len(names) > MAX_FILTER_ITEMS:
        raise RpcError(INVALID_PARAMS, f"{field} may name at most {MAX_FILTER_ITEMS:,}.")
    return list(dict.fromkeys(names))
