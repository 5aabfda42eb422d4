"""Drives a call through its `input_required` rounds, for a client that does not do so itself."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from tidegate.core.call import Ask, Call, Continuation
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.questions.url_elicitation import is_resuming

_INITIAL_BACKOFF, _MAX_BACKOFF = 0.005, 0.05


async def drive_to_completion(
    pipeline: Pipeline,
    call: Call,
    result: Object,
    ask: Ask,
    on_restart: Callable[[], None] = lambda: None,
    turn: asyncio.Lock | None = None,
) -> Object:
    """Put each round's questions to `ask`, and call again with the answers, until the result is complete.

    `on_restart` is called before a round that is a new request to the server. Calls that share a `turn` show the
    gateway's own forms one at a time.
    """
    suspended_calls, principal = pipeline.upstreams.suspended_calls, call.caller.principal
    timeout = pipeline.snapshot.config.limits.input_timeout
    pending: dict[str, asyncio.Future[Object]] = {}
    resume_token, backoff = None, _INITIAL_BACKOFF
    try:
        while result["resultType"] == "input_required":
            state: Continuation = result["requestState"]
            resume_token, questions = state.resume_token, result.get("inputRequests", {})
            put = partial(pipeline.hold_asker.put_question, call, state, ask, turn) if is_resuming(state) else ask
            _cancel_all_except(questions, pending)
            for key in [key for key in questions if key not in pending]:
                pending[key] = asyncio.ensure_future(put(questions[key]))
            if is_resuming(state):
                await asyncio.wait(pending.values())
            elif resumable := suspended_calls.find(principal, resume_token):
                await _wait_for_any(pending, resumable.changed)
                if not suspended_calls.find(principal, resume_token):
                    raise _timeout_error(timeout)
                _cancel_all_except(resumable.questions.by_key(), pending)
            elif pending:
                await _wait_for_all(pending, timeout)
            else:
                await asyncio.sleep(backoff := min(backoff * 2, _MAX_BACKOFF))
            if not resume_token:
                on_restart()
            next_call = _next_round(call, state, pending)
            try:
                result = await pipeline.handle(next_call)
            finally:  # After a URL elicitation, a later round may be the first to set these.
                call.subject, call.read_labels = next_call.subject, next_call.read_labels
        return result
    finally:
        if resume_token:
            suspended_calls.cancel(principal, resume_token)
        _cancel_all_except({}, pending)


def _cancel_all_except(questions: Object, pending: dict[str, asyncio.Future[Object]]) -> None:
    for key in pending.keys() - questions.keys():
        future = pending.pop(key)
        if not future.cancel() and not future.cancelled():
            future.exception()  # A refusal that came too late is no cause for a warning.


def _next_round(call: Call, state: Continuation, pending: dict[str, asyncio.Future[Object]]) -> Call:
    answers, errors = {}, {}
    for key in [key for key, future in pending.items() if future.done()]:
        try:
            answers[key] = pending.pop(key).result()
        except RpcError as error:
            errors[key] = error
    params = call.params | {"inputResponses": answers}
    return replace(call, params=params, continuation=state, input_errors=errors)


async def _wait_for_any(pending: dict[str, asyncio.Future[Object]], changed: asyncio.Event) -> None:
    """Wait for one answer, or for a change. A running call takes each answer as it comes, and may go on without one."""
    change_task: asyncio.Future[Any] = asyncio.create_task(changed.wait())
    try:
        await asyncio.wait([change_task, *pending.values()], return_when=asyncio.FIRST_COMPLETED)
    finally:
        change_task.cancel()


async def _wait_for_all(pending: dict[str, asyncio.Future[Object]], timeout: float) -> None:
    done, unanswered = await asyncio.wait(pending.values(), timeout=timeout, return_when=asyncio.FIRST_EXCEPTION)
    if unanswered and not any(future.exception() for future in done):
        raise _timeout_error(timeout)


def _timeout_error(seconds: float) -> RpcError:
    message = f"The server's question was not answered within {seconds:g} s, so the call was given up."
    return RpcError(INTERNAL_ERROR, message)
