"""Runs the tool calls in one reply of a model. The guards check them in order, and they run concurrently."""

import asyncio
import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tidegate.api.callbacks import call_handler
from tidegate.api.errors import TidegateError
from tidegate.api.formats import ModelFormat, ToolCallRequest, parse_arguments
from tidegate.api.results import IncompleteResult, Result, Step, content_blocks, error_result
from tidegate.api.toolbox import Toolbox
from tidegate.core.builtin_names import CALL_TOOLS, MAX_CALLS
from tidegate.core.wire.codec import Object

_CANCELLED_BEFORE_START = "The user cancelled this call before it was made."
_CANCELLED_AFTER_START = "The user cancelled this call. It may have run: do not repeat it unless they ask."


@dataclass
class _BatchJob:
    """One tool call, and how far it has got."""

    name: str
    arguments: Object
    use_search: bool = False
    has_started: bool = False
    result: Result | None = None
    capped: Object | None = None
    """The result as the gateway first returned it, within the output cap."""
    guards_done: asyncio.Event = field(default_factory=asyncio.Event)

    def outcome(self) -> Result:
        """Return the result for the program, which is an error if the call was cancelled."""
        if self.capped and not self.result:
            problem = "The call has run, but was cancelled while the rest of its result was read."
            return IncompleteResult(**vars(self.for_model()), problem=problem)
        message = _CANCELLED_AFTER_START if self.has_started else _CANCELLED_BEFORE_START
        return self.result or self.to_result(error_result(message))

    def for_model(self) -> Result:
        """Return the result for the model, which stays within the output cap."""
        return self.to_result(self.capped) if self.capped else self.outcome()

    def to_result(self, raw: Object) -> Result:
        return Result(name=self.name, arguments=self.arguments, raw=raw, seconds=0)


class ToolCallBatch:
    """The tool calls in one reply of a model.

    With `fetch_pages`, the program gets whole results. The messages for the model always stay within the output cap.
    """

    def __init__(self, toolbox: Toolbox, model_format: ModelFormat, reply: Any, *, fetch_pages: bool = True) -> None:
        self._fetch_pages = fetch_pages
        self._toolbox = toolbox
        self._model_format = model_format
        self._requests = model_format.parse_calls(reply)
        self._jobs = [[_BatchJob(request.name, {})] for request in self._requests]
        """The jobs of each request. A `call_tools` is split up, so that the handlers see each of its calls."""

    async def run(self) -> Step:
        """Run the calls. A call that fails becomes an error result, and does not stop the others."""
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
                # Wait for its guards, so that a read has tainted the caller before a later send is checked.
                await job.guards_done.wait()
        return self.step()

    def step(self) -> Step:
        """Return the results so far. Every call has an answer, even if `run` was cancelled."""
        shown = [[job.for_model() for job in jobs] for jobs in self._jobs]
        answers = list(zip(self._requests, map(_merge_results, self._requests, shown), strict=True))
        conversation_id = self._toolbox.client.conversation_id
        results = [replace(job.outcome(), conversation_id=conversation_id) for jobs in self._jobs for job in jobs]
        return Step(messages=self._model_format.result_messages(answers), results=results)

    async def _jobs_for(self, request: ToolCallRequest) -> list[_BatchJob]:
        arguments = parse_arguments(request)
        if not await self._toolbox.is_search_tool(request.name):
            return [_BatchJob(await self._toolbox.original_name(request.name), arguments)]
        calls = arguments.get("calls") if request.name == CALL_TOOLS else None
        if type(calls) is list and calls and all(map(_is_plain_call, calls)):
            return [_BatchJob(call["name"], call.get("arguments") or {}) for call in calls]
        return [_BatchJob(request.name, arguments, use_search=True)]

    async def _run_job(self, job: _BatchJob) -> None:
        job.has_started = True
        try:
            job.result = await self._toolbox.client.call(
                job.name,
                job.arguments,
                use_search=job.use_search,
                on_admitted=job.guards_done.set,
                recover=partial(self._toolbox.error_result_for, job.name),
                on_capped=partial(setattr, job, "capped"),
                fetch_pages=self._fetch_pages,
            )
        except TidegateError as error:
            self._fail_job(job, str(error))
        finally:
            job.guards_done.set()

    def _fail_job(self, job: _BatchJob, message: str) -> None:
        job.result = job.to_result(error_result(message))
        call_handler(self._toolbox.client.handlers.on_result, job.result)


def _is_plain_call(call: Any) -> bool:
    """Whether an entry of `call_tools` is well formed. If one is not, the gateway gets the batch and explains why."""
    return (
        type(call) is dict
        and call.keys() <= {"name", "arguments"}
        and type(call.get("name")) is str
        and call["name"] != CALL_TOOLS
        and (call.get("arguments") is None or type(call["arguments"]) is dict)
    )


def _merge_results(request: ToolCallRequest, results: list[Result]) -> Object:
    """Return the one result that answers a request. The calls of a split `call_tools` each get a heading."""
    if request.name != CALL_TOOLS or results[0].name == CALL_TOOLS:
        return results[0].raw
    content: list[Object] = []
    for number, result in enumerate(results, 1):
        heading = f"Call {number}, {json.dumps(result.name)}{', failed' * result.is_error}:"
        content += [{"type": "text", "text": heading}, *content_blocks(result.raw)]
    return {"content": content, "isError": all(result.is_error for result in results)}
