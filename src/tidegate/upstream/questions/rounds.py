"""Presenting a call to a server of either era as the rounds that the pipeline works in."""

from collections.abc import Callable, Coroutine
from typing import Any

from tidegate.core.call import Call, Continuation
from tidegate.core.verdict import MAY_HAVE_RUN
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RpcError
from tidegate.upstream.client.connection import PendingCall
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.questions.suspended_calls import ResumableCall, SuspendedCalls

MAX_ROUNDS = 256

CallWork = Callable[[PendingCall], Coroutine[Any, Any, Object]]


class RoundRunner:
    """Runs the rounds of calls to one server. Each ends in a result, or in questions and a `Continuation`."""

    def __init__(self, server: str, suspended_calls: SuspendedCalls) -> None:
        self._server = server
        self._suspended_calls = suspended_calls

    async def run(self, call: Call, work: CallWork, *, may_suspend: bool) -> Object:
        """Start the work, or resume it, until it has a result or a question.

        With `may_suspend` it runs in a task of its own, which stays alive between rounds.
        """
        resumes = call.continuation
        if resumes and resumes.server != self._server:
            raise _expired_state_error()
        if resumes and resumes.resume_token:
            resumable = self._suspended_calls.pop(call.caller.principal, resumes.resume_token)
            if resumable is None:
                raise _expired_state_error()
            resumable.resume(call)
        elif may_suspend:
            resumable = ResumableCall(call)
            resumable.start(work(resumable))
        else:
            return self.with_continuation(call, await work(PendingCall(call)))
        if (result := await resumable.wait_for_result()) is not None:
            return self.with_continuation(call, result)
        try:
            state = Continuation(self._server, _next_round(call), call.id, self._suspended_calls.suspend(resumable))
        except UpstreamError:
            resumable.cancel()
            raise
        return {"resultType": "input_required", "inputRequests": resumable.questions.by_key(), "requestState": state}

    def with_continuation(self, call: Call, result: Object) -> Object:
        """Wrap a modern server's own `requestState`, if the result asks for input, in the gateway's."""
        if result["resultType"] == "input_required":
            server_state = result.get("requestState")
            result["requestState"] = Continuation(self._server, _next_round(call), call.id, None, server_state)
        return result


def _next_round(call: Call) -> int:
    number = call.continuation.round + 1 if call.continuation else 2
    if number > MAX_ROUNDS:
        raise UpstreamError(f"was still asking for input after {MAX_ROUNDS} rounds")
    return number


def _expired_state_error() -> RpcError:
    return RpcError(INVALID_PARAMS, f"This requestState was used before, or its call has ended. {MAY_HAVE_RUN}")
