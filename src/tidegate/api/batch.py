"""The calls in one reply of a model: judged in their order, and run at once."""

import asyncio
import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tidegate.api.callbacks import call_handler
from tidegate.api.errors import TidegateError
from tidegate.api.formats import ModelFormat, ToolCallRequest, parse_arguments
from tidegate.api.results import IncompleteResult, Result, Step, content_blocks, error_result
from tidegate.api.toolbox import Toolbox
from tidegate.core.wire.codec import Object
from tidegate.pipeline.builtin_tools.names import CALL_TOOLS, MAX_CALLS

_CANCELLED_BEFORE_START = "The user cancelled this call before it was made."
_CANCELLED_AFTER_START = "The user cancelled this call. It may have run: do not repeat it unless they ask."


@dataclass
class _BatchJob:
    name: str
    arguments: Object
    use_search: bool = False
    has_started: bool = False
    result: Result | None = None
    capped: Object | None = None
    """The result as the gateway gave it, within the cap."""
    guards_done: asyncio.Event = field(default_factory=asyncio.Event)

    def outcome(self) -> Result:
        if self.capped and not self.result:
            problem = "The call has run, but was cancelled while the rest of its result was read."
            return IncompleteResult(**vars(self.for_model()), problem=problem)
        return self.result or self.failed_result(
            _CANCELLED_AFTER_START if self.has_started else _CANCELLED_BEFORE_START
        )

    def for_model(self) -> Result:
        if self.capped:
            return Result(name=self.name, arguments=self.arguments, raw=self.capped, seconds=0)
        return self.outcome()

    def failed_result(self, message: str) -> Result:
        return Result(name=self.name, arguments=self.arguments, raw=error_result(message), seconds=0)


class ToolCallBatch:
    def __init__(self, toolbox: Toolbox, model_format: ModelFormat, reply: Any, *, fetch_pages: bool = True) -> None:
        """With `fetches_pages`, the results are whole. The messages always keep to the cap."""
        self._fetch_pages = fetch_pages
        self._toolbox = toolbox
        self._model_format = model_format
        self._requests = model_format.parse_calls(reply)
        self._jobs = [[_BatchJob(request.name, {})] for request in self._requests]
        """For each wish. A `call_tools` is taken apart, so that each of its calls is seen."""

    async def run(self) -> Step:
        for position, request in enumerate(self._requests):
            try:
                self._jobs[position] = await self._jobs_for(request)
            except TidegateError as error:
                self._fail_job(self._jobs[position][0], str(error))
        pending = [job for jobs in self._jobs for job in jobs if not job.result]
        for job in pending[MAX_CALLS:]:
            self._fail_job(job, f"The call was not made: a reply may make {MAX_CALLS} at most.")
        async with asyncio.TaskGroup() as task_group:
            for job in pending[:MAX_CALLS]:
                task_group.create_task(self._run_job(job))
                # So a read has tainted the caller before a later send is judged.
                await job.guards_done.wait()
        return self.step()

    def step(self) -> Step:
        """Answers every call, also after a cancellation."""
        shown = [[job.for_model() for job in jobs] for jobs in self._jobs]
        answers = list(zip(self._requests, map(_merge_results, self._requests, shown), strict=True))
        results = [job.outcome() for jobs in self._jobs for job in jobs]
        return Step(messages=self._model_format.result_messages(answers), results=results)

    async def _jobs_for(self, request: ToolCallRequest) -> list[_BatchJob]:
        arguments = parse_arguments(request)
        if not await self._toolbox.is_search_tool(request.name):
            return [_BatchJob(*await self._toolbox.resolve_call(request.name, arguments))]
        calls = arguments.get("calls") if request.name == CALL_TOOLS else None
        if type(calls) is list and calls and all(map(_is_plain_call, calls)):
            return [_BatchJob(call["name"], call.get("arguments") or {}) for call in calls]
        return [_BatchJob(request.name, arguments, use_search=True)]

    async def _run_job(self, job: _BatchJob) -> None:
        job.has_started, recover = True, partial(self._toolbox.error_result_for, job.name)
        try:
            job.result = await self._toolbox.client.call(
                job.name,
                job.arguments,
                use_search=job.use_search,
                on_admitted=job.guards_done.set,
                recover=recover,
                on_capped=partial(setattr, job, "capped"),
                fetch_pages=self._fetch_pages,
            )
        except TidegateError as error:
            self._fail_job(job, str(error))
        finally:
            job.guards_done.set()

    def _fail_job(self, job: _BatchJob, message: str) -> None:
        job.result = job.failed_result(message)
        call_handler(self._toolbox.client.handlers.on_result, job.result)


def _is_plain_call(call: Any) -> bool:
    """Any other is left to the gateway, which says what is wrong with it."""
    return (
        type(call) is dict
        and call.keys() <= {"name", "arguments"}
        and type(call.get("name")) is str
        and call["name"] != CALL_TOOLS
        and (call.get("arguments") is None or type(call["arguments"]) is dict)
    )


def _merge_results(request: ToolCallRequest, results: list[Result]) -> Object:
    if request.name != CALL_TOOLS or results[0].name == CALL_TOOLS:
        return results[0].raw
    content: list[Object] = []
    for number, result in enumerate(results, 1):
        heading = f"Call {number}, {json.dumps(result.name)}{', failed' * result.is_error}:"
        content += [{"type": "text", "text": heading}, *content_blocks(result.raw)]
    return {"content": content, "isError": all(result.is_error for result in results)}
