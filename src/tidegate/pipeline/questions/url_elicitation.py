"""Sending a person to one of the gateway's pages in mid-call, and going on once they are done."""

from collections.abc import Awaitable, Callable, Mapping

from tidegate.core.call import Call, Continuation
from tidegate.core.verdict import ActionLink
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object

MAX_WAIT_SECONDS = 300.0

_GATEWAY_ORIGIN = ""
"""In place of a server's name, in the state of such a call."""
_QUESTION_KEY = "tidegate"
_MAX_ROUNDS = 5

Waiter = Callable[[str, float], Awaitable[None]]
"""Returns when what is awaited has happened, or after so many seconds."""


def is_resuming(continuation: Continuation) -> bool:
    return continuation.server == _GATEWAY_ORIGIN


def request(call: Call, link: ActionLink, resumed_from: Continuation | None) -> Object | None:
    """A round that asks to open the link, if the client can, and has not just been there."""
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
    """Leaves the call as it first was. A client's yes proves nothing, and only makes it wait."""
    state, answers = call.continuation, call.params.pop("inputResponses", {})
    assert state
    call.continuation = call.input_errors = None
    if answers.get(_QUESTION_KEY, {}).get("action") == "accept":
        kind, _, wait_id = str(state.server_state).partition(" ")
        await waiters[kind](wait_id, min(timeout, MAX_WAIT_SECONDS))
    return state
