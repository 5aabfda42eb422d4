"""Sends a person to one of the gateway's pages in mid-call, to approve or sign in, and then resumes the call."""

from collections.abc import Awaitable, Callable, Mapping

from tidegate.core.call import Call, Continuation
from tidegate.core.verdict import ActionLink
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object

MAX_WAIT_SECONDS = 300.0

_GATEWAY_ORIGIN = ""
"""Stands for the gateway in `Continuation.server`."""
_QUESTION_KEY = "tidegate"
_MAX_ROUNDS = 5

Waiter = Callable[[str, float], Awaitable[None]]
"""Takes an id and a timeout in seconds. Returns when the person has acted, or the timeout has passed."""


def is_resuming(continuation: Continuation) -> bool:
    """Whether the round answers the gateway's own elicitation, and not a server's question."""
    return continuation.server == _GATEWAY_ORIGIN


def request(call: Call, link: ActionLink, resumed_from: Continuation | None) -> Object | None:
    """Return an `input_required` result that asks to open the link.

    Returns None if the client cannot be asked, or has just come back from the same link.
    """
    params = {"mode": "url", "url": link.url, "message": link.message}
    question = {"method": capabilities.ELICITATION, "params": params}
    next_round = resumed_from.round + 1 if resumed_from else 2
    if (
        call.continuation
        or call.method not in questions.MAY_ASK
        or capabilities.lacking(call.caller.traits.capabilities, question)
        or next_round > _MAX_ROUNDS
        or (resumed_from and resumed_from.server_state == link.wait_key)
    ):
        return None
    state = Continuation(_GATEWAY_ORIGIN, next_round, call.id, None, link.wait_key)
    return {"resultType": "input_required", "inputRequests": {_QUESTION_KEY: question}, "requestState": state}


async def resume(call: Call, waiters: Mapping[str, Waiter], timeout: float) -> Continuation:
    """Restore the call to its first round, and wait for the person to act.

    A client's `accept` proves nothing. It only makes the gateway wait before the guards run again.
    """
    state, answers = call.continuation, call.params.pop("inputResponses", {})
    assert state
    call.continuation = call.input_errors = None
    if answers.get(_QUESTION_KEY, {}).get("action") == "accept":
        kind, _, wait_id = str(state.server_state).partition(" ")
        await waiters[kind](wait_id, min(timeout, MAX_WAIT_SECONDS))
    return state
