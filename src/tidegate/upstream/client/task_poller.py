"""Following a server's task to its end, so that the pipeline sees an ordinary call with a result."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tidegate.core import clock
from tidegate.core.call import TaskUpdate
from tidegate.core.tasks import TaskSet
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import MISSING_CAPABILITY, RpcError
from tidegate.core.wire.revisions import MODERN, RELATED_TASK
from tidegate.security.filters.message import Outbound
from tidegate.upstream.client.connection import PendingCall, Timeouts
from tidegate.upstream.client.inbound_requests import unanswered_question_error, validate_questions
from tidegate.upstream.errors import TimedOut, UpstreamError
from tidegate.upstream.questions.suspended_calls import ResumableCall

_MIN_POLL_INTERVAL, _DEFAULT_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.05, 0.5, 30.0

SendRequest = Callable[[str, Object, Timeouts], Awaitable[Any]]


@dataclass(eq=False, repr=False)
class TaskPoller:
    """Follows one task, and relays its status and questions. If the call is given up, it cancels the task."""

    _request: SendRequest
    _pending: PendingCall
    _timeouts: Timeouts
    _background: TaskSet

    _poll_interval: float = _DEFAULT_POLL_INTERVAL

    async def run_modern(self, task: Object, client_caps: bytes) -> Any:
        """Poll `tasks/get` until the task has a result."""
        return await self._run(task, self._poll_until_done(task, client_caps))

    async def run_legacy(self, task: Object) -> Any:
        """Wait on `tasks/result` for the task's result."""
        return await self._run(task, self._await_result())

    async def _run(self, task: Object, work: Coroutine[Any, Any, Any]) -> Any:
        if type(task.get("taskId")) is not str:
            work.close()
            raise UpstreamError("began a task with no id")
        self._pending.task_id = task["taskId"]
        self._report_status(task)
        try:
            async with asyncio.timeout(self._timeouts.total):
                return await work
        except BaseException as error:
            self._background.spawn(self._cancel())
            if isinstance(error, TimeoutError):
                raise TimedOut(f"did not finish within {self._timeouts.total:g} s") from None
            raise

    async def _poll_until_done(self, task: Object, client_caps: bytes) -> Any:
        asked: dict[str, asyncio.Future[Object]] = {}
        unsent: dict[str, str] = {}
        while True:
            if not unsent:
                await asyncio.sleep(self._poll_interval if task.get("status") == "working" else 0)
            task = await self._get_task()
            if (status := task.get("status")) in ("completed", "failed", "cancelled"):
                self._pending.task_id = None
                if status == "failed":
                    raise RpcError.relayed(task.get("error", task.get("statusMessage")))
                if status == "cancelled":
                    raise UpstreamError("cancelled its task")
                return task.get("result")
            input_requests = validate_questions(task.get("inputRequests"), client_caps)
            for key in unsent.keys() - input_requests.keys():
                asked[key].cancel()
                del unsent[key]
            for key in [key for key in input_requests if key not in asked]:
                if not isinstance(self._pending, ResumableCall):
                    raise UpstreamError("has a question, which this call cannot carry")
                asked[key] = self._pending.questions.ask(input_requests[key])
                unsent[key] = input_requests[key]["method"]
            if unsent:
                await self._send_answers(asked, unsent)
            else:
                task["status"] = "working"  # The server may still show a question that was answered.

    async def _send_answers(self, asked: dict[str, asyncio.Future[Object]], unsent: dict[str, str]) -> None:
        awaited = [asked[key] for key in unsent]
        await asyncio.wait(awaited, timeout=self._poll_interval, return_when=asyncio.FIRST_COMPLETED)
        answered = [key for key in unsent if asked[key].done()]
        ready = {key: questions.for_server(unsent.pop(key), _answer_or_raise(asked[key]), MODERN) for key in answered}
        if ready:
            await self._request_with_retry("tasks/update", self._timeouts, inputResponses=ready)

    async def _await_result(self) -> Any:
        """Send `tasks/result` at once, since a legacy server can ask its questions only while that is open."""
        polling = self._background.spawn(self._report_loop())
        try:
            result = await self._request_with_retry("tasks/result", Timeouts.fixed(self._timeouts.total))
        except RpcError:
            self._pending.task_id = None
            raise
        finally:
            polling.cancel()
        self._pending.task_id = None
        if type(result) is dict and type(result.get("_meta")) is dict:
            result["_meta"].pop(RELATED_TASK, None)
        return result

    async def _report_loop(self) -> None:
        with suppress(UpstreamError, RpcError):
            while self._pending.call.on_task:
                await asyncio.sleep(self._poll_interval)
                await self._get_task()

    async def _get_task(self) -> Object:
        task = await self._request_with_retry("tasks/get", self._timeouts)
        if type(task) is not dict:
            raise UpstreamError("answered tasks/get with no task")
        self._report_status(task)
        return task

    async def _request_with_retry(self, method: str, timeouts: Timeouts, **params: Any) -> Any:
        """Send a request about the task, with retries: these are idempotent, and a task outlives a connection."""
        deadline = None
        while True:
            try:
                return await self._request(method, {"taskId": self._pending.task_id} | params, timeouts)
            except UpstreamError as error:
                deadline = deadline or clock.monotonic() + self._timeouts.idle
                if clock.monotonic() > deadline or isinstance(error, TimedOut):
                    # Whatever became of this request, the call itself has run.
                    raise UpstreamError(f"{error}, with a task unfinished") from None
            await asyncio.sleep(_DEFAULT_POLL_INTERVAL)

    def _report_status(self, task: Object) -> None:
        interval = task.get("pollIntervalMs", task.get("pollInterval"))
        if type(interval) is int:
            self._poll_interval = min(max(interval, _MIN_POLL_INTERVAL * 1000), _MAX_POLL_INTERVAL * 1000) / 1000
        if on_task := self._pending.call.on_task:
            message, ttl = task.get("statusMessage"), task.get("ttlMs", task.get("ttl"))
            message = message if type(message) is str else None
            ttl = ttl if type(ttl) is int and ttl > 0 else None
            update = TaskUpdate(None, ttl, round(self._poll_interval * 1000), task.get("status") == "cancelled")
            self._pending.relay(Outbound.TASK_STATUS, message, lambda text: on_task(update._replace(message=text)))

    async def _cancel(self) -> None:
        if self._pending.task_id:
            with suppress(UpstreamError, RpcError):
                await self._request("tasks/cancel", {"taskId": self._pending.task_id}, self._timeouts)


def _answer_or_raise(asked: asyncio.Future[Object]) -> Object:
    if isinstance(refusal := asked.exception(), RpcError):
        raise unanswered_question_error(refusal)
    return asked.result()


def supports_tasks(server_capabilities: Object) -> bool:
    """Whether a legacy server runs tool calls as tasks."""
    return value_at(server_capabilities, ("tasks", "requests", "tools", "call")) is not None


def is_tasks_required_error(error: RpcError) -> bool:
    """Whether a modern server refused a call because the client did not declare the tasks extension."""
    required = value_at(error.body, ("data", "requiredCapabilities"))
    return error.code == MISSING_CAPABILITY and type(required) is dict and capabilities.has_tasks(required)
