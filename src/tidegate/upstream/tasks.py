"""Following a server's task to its end, so that the pipeline sees a call with a result."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from tidegate.core.background import Background
from tidegate.core.call import TaskNews
from tidegate.outbound.filters import Outbound
from tidegate.upstream import answers
from tidegate.upstream.conversation import Conversation
from tidegate.upstream.errors import TimedOut, UpstreamError
from tidegate.upstream.exchange import Patience
from tidegate.upstream.party import Party
from tidegate.wire import capabilities, questions
from tidegate.wire.codec import Object, value_at
from tidegate.wire.jsonrpc import MISSING_CAPABILITY, RpcError
from tidegate.wire.revisions import MODERN, RELATED_TASK

_SHORTEST_POLL, _USUAL_POLL, _LONGEST_POLL = 0.05, 0.5, 30.0

Request = Callable[[str, Object, Patience], Awaitable[Any]]


class Follower:
    def __init__(
        self, request: Request, party: Party, patience: Patience, background: Background
    ) -> None:
        self._request = request
        self._party = party
        self._patience = patience
        self._background = background
        self._poll_after = _USUAL_POLL

    async def modern(self, task: Object, declared: bytes) -> Any:
        return await self._follow(task, self._poll_to_the_end(task, declared))

    async def legacy(self, task: Object) -> Any:
        return await self._follow(task, self._await_result())

    async def _follow(self, task: Object, work: Coroutine[Any, Any, Any]) -> Any:
        if type(task.get("taskId")) is not str:
            work.close()
            raise UpstreamError("began a task with no id")
        self._party.task_id = task["taskId"]
        self._report(task)
        try:
            async with asyncio.timeout(self._patience.total):
                return await work
        except BaseException as error:
            self._background.spawn(self._cancel())
            if isinstance(error, TimeoutError):
                raise TimedOut(f"did not finish within {self._patience.total:g} s") from None
            raise

    async def _poll_to_the_end(self, task: Object, declared: bytes) -> Any:
        asked: dict[str, asyncio.Future[Object]] = {}
        unsent: dict[str, str] = {}
        while True:
            if not unsent:
                await asyncio.sleep(self._poll_after if task.get("status") == "working" else 0)
            task = await self._get()
            match task.get("status"):
                case "completed":
                    self._party.task_id = None
                    return task.get("result")
                case "failed":
                    self._party.task_id = None
                    raise RpcError.relayed(task.get("error", task.get("statusMessage")))
                case "cancelled":
                    self._party.task_id = None
                    raise UpstreamError("cancelled its task")
            wanted = answers.checked_questions(task.get("inputRequests"), declared)
            for key in unsent.keys() - wanted.keys():
                asked[key].cancel()
                del unsent[key]
            for key in [key for key in wanted if key not in asked]:
                if not isinstance(self._party, Conversation):
                    raise UpstreamError("has a question, which this call cannot carry")
                asked[key] = self._party.questions.ask(wanted[key])
                unsent[key] = wanted[key]["method"]
            if unsent:
                await self._pass_on_answers(asked, unsent)
            else:
                task["status"] = "working"  # It may show an answered question for a while.

    async def _pass_on_answers(
        self, asked: dict[str, asyncio.Future[Object]], unsent: dict[str, str]
    ) -> None:
        await asyncio.wait(
            [asked[key] for key in unsent],
            timeout=self._poll_after,
            return_when=asyncio.FIRST_COMPLETED,
        )
        ready = {
            key: questions.for_server(unsent.pop(key), _answer_in(asked[key]), MODERN)
            for key in list(unsent)
            if asked[key].done()
        }
        if ready:
            await self._insist("tasks/update", self._patience, inputResponses=ready)

    async def _await_result(self) -> Any:
        """`tasks/result` is also what lets a legacy server ask its questions."""
        polling = self._background.spawn(self._keep_reporting())
        try:
            result = await self._insist("tasks/result", Patience.of(self._patience.total))
        except RpcError:
            self._party.task_id = None
            raise
        finally:
            polling.cancel()
        self._party.task_id = None
        if type(result) is dict and type(result.get("_meta")) is dict:
            result["_meta"].pop(RELATED_TASK, None)
        return result

    async def _keep_reporting(self) -> None:
        with suppress(UpstreamError, RpcError):
            while self._party.call.on_task:
                await asyncio.sleep(self._poll_after)
                await self._get()

    async def _get(self) -> Object:
        task = await self._insist("tasks/get", self._patience)
        if type(task) is not dict:
            raise UpstreamError("answered tasks/get with no task")
        self._report(task)
        return task

    async def _insist(self, method: str, patience: Patience, **params: Any) -> Any:
        """These requests do no harm twice, and a task outlives a broken connection."""
        give_up_at = None
        while True:
            try:
                return await self._request(
                    method, {"taskId": self._party.task_id} | params, patience
                )
            except UpstreamError as error:
                give_up_at = give_up_at or time.monotonic() + self._patience.silence
                if time.monotonic() > give_up_at or isinstance(error, TimedOut):
                    # Whatever became of this request, the call itself has run.
                    raise UpstreamError(f"{error}, with a task unfinished") from None
            await asyncio.sleep(_USUAL_POLL)

    def _report(self, task: Object) -> None:
        interval = task.get("pollIntervalMs", task.get("pollInterval"))
        if type(interval) is int:
            self._poll_after = min(max(interval, 0), _LONGEST_POLL * 1000) / 1000
            self._poll_after = max(self._poll_after, _SHORTEST_POLL)
        if on_task := self._party.call.on_task:
            message, ttl = task.get("statusMessage"), task.get("ttlMs", task.get("ttl"))
            news = TaskNews(
                None,
                ttl if type(ttl) is int and ttl > 0 else None,
                round(self._poll_after * 1000),
                task.get("status") == "cancelled",
            )
            self._party.tell(
                Outbound.TASK_STATUS,
                message if type(message) is str else None,
                lambda filtered: on_task(news._replace(message=filtered)),
            )

    async def _cancel(self) -> None:
        if self._party.task_id:
            with suppress(UpstreamError, RpcError):
                await self._request("tasks/cancel", {"taskId": self._party.task_id}, self._patience)


def _answer_in(asked: asyncio.Future[Object]) -> Object:
    if isinstance(refusal := asked.exception(), RpcError):
        raise answers.unanswerable(refusal)
    return asked.result()


def takes_tasks(offers: Object) -> bool:
    """Whether a legacy server runs tool calls as tasks."""
    return value_at(offers, ("tasks", "requests", "tools", "call")) is not None


def wants_only_tasks(error: RpcError) -> bool:
    """Whether a modern server turned a call away for want of the extension, and nothing else."""
    wanted = value_at(error.body, ("data", "requiredCapabilities"))
    is_same_code = error.code == MISSING_CAPABILITY
    return is_same_code and type(wanted) is dict and capabilities.has_tasks(wanted)
