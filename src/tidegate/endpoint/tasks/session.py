"""Tasks in 2025-11-25. The client asks for a task, and gets its questions while it waits in `tasks/result`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tidegate.core.call import Call, Caller, Notify
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object
from tidegate.core.wire.downgrade import downgrade
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from tidegate.core.wire.revisions import RELATED_TASK
from tidegate.endpoint.session.channel import ClientChannel, OutboundRequests
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks.registry import MAX_TASKS_PER_PRINCIPAL, McpTask, TaskRegistry

REVISION = "2025-11-25"
CAPABILITY: Object = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
METHODS = frozenset({"tasks/get", "tasks/result", "tasks/cancel", "tasks/list"})

_EARLY_ERROR_TIMEOUT = 0.25


@dataclass(eq=False, repr=False)
class SessionTasks:
    """Creates tasks, and answers the `tasks/*` methods, for one session."""

    _state: EndpointState
    _caller: Caller
    _outbound_requests: OutboundRequests
    _send_on_stream: Callable[[Object], bool]

    def __post_init__(self) -> None:
        self._result_streams: dict[str, Notify] = {}

    async def create(self, call: Call, task_params: object) -> Object:
        """Start a call as a task, and return the result that announces it."""
        ttl = task_params.get("ttl") if type(task_params) is dict else None
        if not self._state.task_registry.has_capacity(self._caller.principal):
            raise _too_many_tasks_error()
        call.wants_task = True
        channel = call.notify = ClientChannel(lambda message: self._send(task, message), self._send_on_stream)
        task = McpTask(self._state.pipeline, call, ttl if type(ttl) is int and ttl > 0 else None)
        # An early error, such as an unknown tool, fails this request instead of making a failed task.
        await task.wait_started(_EARLY_ERROR_TIMEOUT)
        if task.first_round.done():
            task.first_round.result()
        created = _task_object(task)
        task.run_in_background(channel.restart_progress)
        if not self._state.task_registry.add(task):
            task.cancel()
            raise _too_many_tasks_error()
        task.observers.add(partial(self._send_status, task))
        return {"task": created}

    async def handle(self, method: str, params: Object, notify: Notify) -> Object:
        task_registry = self._state.task_registry
        reader = self._state.pipeline.conversation_in(params.get("_meta", {}), self._caller)
        if method == "tasks/list":
            if params.get("cursor"):
                raise RpcError(INVALID_PARAMS, "Unknown cursor: all tasks are on the first page.")
            return {"tasks": await list_tasks(task_registry, self._caller, reader.id if reader else None)}
        task = await task_registry.find(self._caller, params.get("taskId"), reader)
        if method == "tasks/result":
            return await self._wait_for_result(task, notify)
        if method == "tasks/cancel":
            if task.is_done:
                raise RpcError(INVALID_PARAMS, f"The task is {task.status} already.")
            task.cancel()
        return _task_object(task)

    async def _wait_for_result(self, task: McpTask, notify: Notify) -> Object:
        changed = asyncio.Event()
        in_flight: dict[str, asyncio.Task[None]] = {}
        self._result_streams[task.id] = notify
        try:
            with task.waiting(changed.set):
                while not task.is_done:
                    questions = task.questions.by_key()
                    for key in in_flight.keys() - questions.keys():
                        in_flight.pop(key).cancel()
                    for key in [key for key in questions if key not in in_flight]:
                        in_flight[key] = asyncio.create_task(self._ask_client(task, key, questions[key]))
                    changed.clear()
                    await changed.wait()
        finally:
            if self._result_streams.get(task.id) is notify:
                del self._result_streams[task.id]
            for request in in_flight.values():
                request.cancel()
        task.result_fetched = True
        if task.outcome is None:
            raise RpcError(INTERNAL_ERROR, "The task was cancelled, and has no result.")
        if isinstance(task.outcome, RpcError):
            raise RpcError.relayed(task.outcome.body)
        return _with_related_task(task, downgrade("tools/call", dict(task.outcome), REVISION))

    async def _ask_client(self, task: McpTask, key: str, question: Object) -> None:
        outcome: Object | RpcError
        try:
            outcome = await self._outbound_requests.request(partial(self._send, task), question)
        except RpcError as error:
            outcome = error
        task.questions.resolve({key: outcome})
        task.notify_observers()

    def _send(self, task: McpTask, message: Object) -> bool:
        message = message | {"params": _with_related_task(task, message["params"])}
        notify = self._result_streams.get(task.id)
        return (notify is not None and notify(message) is not False) or self._send_on_stream(message)

    def _send_status(self, task: McpTask) -> None:
        self._send_on_stream(jsonrpc.notification("notifications/tasks/status", _task_object(task)))


async def list_tasks(task_registry: TaskRegistry, caller: Caller, conversation_id: str | None) -> list[Object]:
    """Return the caller's tasks in this process, for `tasks/list`. A conversation is not shown another's."""
    owned = list(task_registry.for_caller(caller))
    if conversation_id:
        owned = [task for task in owned if task.conversation is None or task.conversation.id == conversation_id]
    for task in owned:
        await task.reapply_taint()
    return [_task_object(task) for task in owned]


def _task_object(task: McpTask) -> Object:
    fields = task.common_fields() | {"ttl": task.ttl_ms, "pollInterval": task.poll_ms}
    # In this revision, a tool that reports an error fails its task.
    has_failed = type(task.outcome) is dict and task.outcome.get("isError")
    return fields | {"status": "failed"} if has_failed else fields


def _with_related_task(task: McpTask, container: Object) -> Object:
    return container | {"_meta": container.get("_meta", {}) | {RELATED_TASK: {"taskId": task.id}}}


def _too_many_tasks_error() -> RpcError:
    problem = f"You have {MAX_TASKS_PER_PRINCIPAL} tasks. Fetch the results of some, or cancel them."
    return RpcError(INTERNAL_ERROR, problem)
