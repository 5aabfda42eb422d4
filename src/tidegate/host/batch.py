"""The calls in one reply of a model: judged in their order, and run at once."""

import asyncio
import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tidegate.host.errand import tell
from tidegate.host.errors import TidegateError
from tidegate.host.formats import Format, Wish, arguments_of
from tidegate.host.results import IncompleteResult, Result, Step, blocks_of, failure
from tidegate.host.toolbox import Toolbox
from tidegate.pipeline.search.definitions import CALL_TOOLS, MAX_CALLS
from tidegate.wire.codec import Object

_NOT_MADE = "The user cancelled this call before it was made."
_CANCELLED = "The user cancelled this call. It may have run: do not repeat it unless they ask."


@dataclass
class _Job:
    name: str
    arguments: Object
    searches: bool = False
    has_begun: bool = False
    result: Result | None = None
    capped: Object | None = None
    """The result as the gateway gave it, within the cap."""
    is_judged: asyncio.Event = field(default_factory=asyncio.Event)

    def outcome(self) -> Result:
        if self.capped and not self.result:
            problem = "The call has run, but was cancelled while the rest of its result was read."
            return IncompleteResult(**vars(self.for_model()), problem=problem)
        return self.result or self.failed(_CANCELLED if self.has_begun else _NOT_MADE)

    def for_model(self) -> Result:
        if self.capped:
            return Result(name=self.name, arguments=self.arguments, raw=self.capped, seconds=0)
        return self.outcome()

    def failed(self, advice: str) -> Result:
        return Result(name=self.name, arguments=self.arguments, raw=failure(advice), seconds=0)


class Batch:
    def __init__(
        self, toolbox: Toolbox, form: Format, reply: Any, *, fetches_pages: bool = True
    ) -> None:
        """With `fetches_pages`, the results are whole. The messages always keep to the cap."""
        self._fetches_pages = fetches_pages
        self._toolbox = toolbox
        self._form = form
        self._wishes = form.wishes(reply)
        self._jobs = [[_Job(wish.name, {})] for wish in self._wishes]
        """For each wish. A `call_tools` is taken apart, so that each of its calls is seen."""

    async def run(self) -> Step:
        for position, wish in enumerate(self._wishes):
            try:
                self._jobs[position] = await self._jobs_for(wish)
            except TidegateError as error:
                self._refuse(self._jobs[position][0], str(error))
        wanted = [job for jobs in self._jobs for job in jobs if not job.result]
        for job in wanted[MAX_CALLS:]:
            self._refuse(job, f"The call was not made: a reply may make {MAX_CALLS} at most.")
        async with asyncio.TaskGroup() as running:
            for job in wanted[:MAX_CALLS]:
                running.create_task(self._make(job))
                # So a read has tainted the caller before a later send is judged.
                await job.is_judged.wait()
        return self.step()

    def step(self) -> Step:
        """Answers every call, also after a cancellation."""
        shown = [[job.for_model() for job in jobs] for jobs in self._jobs]
        answers = list(zip(self._wishes, map(_joined, self._wishes, shown), strict=True))
        every = [job.outcome() for jobs in self._jobs for job in jobs]
        return Step(messages=self._form.messages(answers), results=every)

    async def _jobs_for(self, wish: Wish) -> list[_Job]:
        arguments = arguments_of(wish)
        if not await self._toolbox.is_of_search(wish.name):
            return [_Job(*await self._toolbox.meant(wish.name, arguments))]
        calls = arguments.get("calls") if wish.name == CALL_TOOLS else None
        if type(calls) is list and calls and all(map(_is_plain_call, calls)):
            return [_Job(call["name"], call.get("arguments") or {}) for call in calls]
        return [_Job(wish.name, arguments, searches=True)]

    async def _make(self, job: _Job) -> None:
        job.has_begun, recover = True, partial(self._toolbox.advice_on, job.name)
        try:
            job.result = await self._toolbox.client.call(
                job.name,
                job.arguments,
                searches=job.searches,
                on_judged=job.is_judged.set,
                recover=recover,
                on_capped=partial(setattr, job, "capped"),
                fetches_pages=self._fetches_pages,
            )
        except TidegateError as error:
            self._refuse(job, str(error))
        finally:
            job.is_judged.set()

    def _refuse(self, job: _Job, advice: str) -> None:
        job.result = job.failed(advice)
        tell(self._toolbox.client.handlers.on_result, job.result)


def _is_plain_call(call: Any) -> bool:
    """Any other is left to the gateway, which says what is wrong with it."""
    return (
        type(call) is dict
        and call.keys() <= {"name", "arguments"}
        and type(call.get("name")) is str
        and call["name"] != CALL_TOOLS
        and (call.get("arguments") is None or type(call["arguments"]) is dict)
    )


def _joined(wish: Wish, results: list[Result]) -> Object:
    if wish.name != CALL_TOOLS or results[0].name == CALL_TOOLS:
        return results[0].raw
    content: list[Object] = []
    for number, result in enumerate(results, 1):
        heading = f"Call {number}, {json.dumps(result.name)}{', failed' * result.is_error}:"
        content += [{"type": "text", "text": heading}, *blocks_of(result.raw)]
    return {"content": content, "isError": all(result.is_error for result in results)}
