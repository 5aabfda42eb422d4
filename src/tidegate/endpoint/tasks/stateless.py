"""The Tasks extension of 2026-07-28, in which the server decides what becomes a task."""

from tidegate.core.call import Call
from tidegate.core.wire import questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import MODERN
from tidegate.core.wire.upgrade import permitted
from tidegate.endpoint.tasks.registry import McpTask, TaskRegistry
from tidegate.pipeline.pipeline import Pipeline

METHODS = frozenset({"tasks/get", "tasks/update", "tasks/cancel"})


async def call_or_create_task(pipeline: Pipeline, task_registry: TaskRegistry, call: Call) -> Object:
    """Run a call. Return a task if the server makes one and the caller has room, or else the call's result."""
    task = McpTask(pipeline, call)
    await task.wait_started()
    if task.first_round.done() or not task_registry.add(task):
        return await task.first_round
    task.run_in_background()
    return _task_object(task) | {"resultType": "task"}


async def handle(task_registry: TaskRegistry, call: Call) -> Object:
    """Answer `tasks/get`, `tasks/update` or `tasks/cancel`."""
    task = await task_registry.find(call.caller, call.params.get("taskId"), call.conversation)
    if call.method == "tasks/get":
        return detailed_task_object(task) | {"resultType": "complete"}
    if call.method == "tasks/cancel":
        task.cancel()
    else:
        task.questions.resolve(questions.checked_answers(call.params.get("inputResponses")))
        task.notify_observers()
    return {"resultType": "complete"}


def detailed_task_object(task: McpTask) -> Object:
    """Return a task with its questions, result or error. A finished task then counts as fetched."""
    fields = _task_object(task)
    task.result_fetched = task.is_done
    if fields["status"] == "input_required":
        pending = task.questions.by_key()
        fields["inputRequests"] = {key: questions.for_client(pending[key], MODERN) for key in pending}
    elif fields["status"] == "completed":
        fields["result"] = task.outcome
    elif isinstance(task.outcome, RpcError):
        fields["error"] = permitted(task.outcome).body
    return fields


def _task_object(task: McpTask) -> Object:
    return task.common_fields() | {"ttlMs": task.ttl_ms, "pollIntervalMs": task.poll_ms}
