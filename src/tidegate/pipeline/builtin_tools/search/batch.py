"""Several calls in one. Each takes the whole pipeline: judged in their order, then run at once."""

import asyncio
import logging
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tidegate.core.call import Call
from tidegate.core.verdict import CallDenied, Deny
from tidegate.core.wire import capabilities
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from tidegate.pipeline import refusals
from tidegate.pipeline.builtin_tools.search.batch_results import BatchResult, error_result, merge_results
from tidegate.pipeline.builtin_tools.search.definitions import NOT_IN_A_BATCH, TOOL_NAMES, parse_calls
from tidegate.pipeline.builtin_tools.search.progress import BatchProgress
from tidegate.pipeline.inflight import CallContext, OrderingGate
from tidegate.pipeline.questions.input_loop import drive_to_completion
from tidegate.upstream.client.pending_call import PendingCall
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.questions.rounds import RoundRunner
from tidegate.upstream.questions.suspended_calls import ResumableCall

if TYPE_CHECKING:
    from tidegate.pipeline import Pipeline

log = logging.getLogger(__name__)

_PSEUDO_SERVER = "tidegate/batch"
_QUESTION_TIMEOUT_RATIO = 0.9
"""A call gives up on its question before the batch would, and so costs the others nothing."""


class _QuestionTimeout(Exception):
    """No `RpcError`, which its server would get as a refusal, and go on."""


async def run_batch(pipeline: "Pipeline", call: Call) -> Object:
    """The calls go on while their caller is away with a question, as at a legacy server."""
    work = partial(_run_all, pipeline, parse_calls(call.params.get("arguments")))
    can_be_asked = capabilities.can_be_asked(call.caller.traits.capabilities)
    try:
        round_runner = RoundRunner(_PSEUDO_SERVER, pipeline.upstreams.suspended_calls)
        outcome = await round_runner.run(call, work, may_suspend=can_be_asked)
    except UpstreamError as error:
        advice = f"One of the calls {error}. Any may have run: check before you repeat them."
        raise CallDenied(Deny(error.reason, advice, may_have_run=True)) from None
    if outcome["resultType"] != "complete":
        return outcome
    parts = [_recheck_access(pipeline, part) for part in outcome["parts"]]
    call.subcalls = [part.call for part in parts if part.call.read_labels]
    await pipeline.reapply_taint(call)
    return merge_results(parts, pipeline.cap, pipeline.snapshot.config.limits.max_output)


async def _run_all(pipeline: "Pipeline", requests: list[Any], pending_call: PendingCall) -> Object:
    progress, events = (BatchProgress(pending_call, len(requests)), [asyncio.Event() for _ in (None, *requests)])
    events[0].set()
    async with asyncio.TaskGroup() as group:
        running = [
            group.create_task(
                _run_one(pipeline, pending_call, progress, index, requests[index], OrderingGate(*event_pair))
            )
            for index, event_pair in enumerate(pairwise(events))
        ]
        for index, task in enumerate(running):
            task.add_done_callback(partial(progress.on_done, index))
    return {"resultType": "complete", "parts": [one.result() for one in running]}


async def _run_one(
    pipeline: "Pipeline",
    pending_call: PendingCall,
    progress: BatchProgress,
    index: int,
    request: Any,
    ordering_gate: OrderingGate,
) -> BatchResult:
    outer = pending_call.first_round
    caller, notify = (outer.caller._replace(uses_search=False), partial(progress.on_notification, index))
    ctx = CallContext(call := Call(caller, "tools/call", {}, notify, None, outer.log_level))
    ctx.ordering_gate, ctx.audit_fields["batch"] = ordering_gate, outer.id
    try:
        try:
            call.params = _build_params(request, outer)
            result = await pipeline.execute(ctx)
        finally:
            await _release_gate(ordering_gate)
        call.subject = ctx.paged_subject or call.subject  # Rules know a page by its tool.
        ask = partial(_ask, pending_call, pipeline.upstreams.suspended_calls.timeout * _QUESTION_TIMEOUT_RATIO)
        return BatchResult(call, await drive_to_completion(pipeline, call, result, ask))
    except RpcError as error:
        if isinstance(error, refusals.TargetNotFound) and call.params["name"] in TOOL_NAMES:
            return error_result(call, RpcError(error.code, f"{error.message}. {NOT_IN_A_BATCH}"))
        return error_result(call, error)
    except _QuestionTimeout:
        message = "Its question was not answered in time, so the call was given up. It may have run."
        return error_result(call, RpcError(INTERNAL_ERROR, message))
    except Exception:
        log.exception("A call failed inside the gateway.")
        return error_result(call, RpcError(INTERNAL_ERROR, "The gateway failed. The call may have run."))


async def _release_gate(ordering_gate: OrderingGate) -> None:
    """One that was stopped early must not let the next overtake. Once cancelled, none will go."""
    if not ((task := asyncio.current_task()) and task.cancelling()):
        await ordering_gate.ready.wait()
    ordering_gate.done.set()


def _build_params(request: Any, outer: Call) -> Object:
    # With a mistyped `arguments`, the tool would run with none.
    if type(request) is not dict or "name" not in request or request.keys() - {"name", "arguments"}:
        raise RpcError(INVALID_PARAMS, "Each call is an object with only `name` and `arguments`.")
    params = {key: value for key, value in request.items() if value is not None}
    return params | {"_meta": dict(outer.params["_meta"])} if "_meta" in outer.params else params


async def _ask(pending_call: PendingCall, timeout: float, question: Object) -> Object:
    if not isinstance(pending_call, ResumableCall):
        raise RpcError(INTERNAL_ERROR, "The client answers no questions.")
    try:
        return await asyncio.wait_for(pending_call.questions.ask(question), timeout)
    except TimeoutError:
        raise _QuestionTimeout from None


def _recheck_access(pipeline: "Pipeline", part: BatchResult) -> BatchResult:
    """Its result has waited for the others, during which its tool may have been blocked."""
    if not part.call.read_labels or pipeline.still_allows(part.call):
        return part
    denial = refusals.denial_result(part.call, refusals.blocked_denial(may_have_run=True))
    return BatchResult(Call(part.call.caller, "tools/call", part.call.params), denial)
