"""Sending a person to one of the gateway's pages in mid-call, and going on once they are done."""

from collections.abc import Awaitable, Callable, Mapping

from tidegate.core.call import Call, Continuation
from tidegate.core.verdict import Link
from tidegate.wire import capabilities, questions
from tidegate.wire.codec import Object

LONGEST_WAIT = 300.0

_OWN = ""
"""In place of a server's name, in the state of such a call."""
_KEY = "tidegate"
_MOST_ROUNDS = 5

Waiter = Callable[[Call, str, float], Awaitable[None]]
"""Returns when what is awaited has happened, or after so many seconds."""


def is_returning(call: Call) -> bool:
    return call.resumes is not None and call.resumes.server == _OWN


def offer(call: Call, link: Link, came_from: Continuation | None) -> Object | None:
    """A round that asks to open the link, if the client can, and has not just been there."""
    params = {"mode": "url", "url": link.url, "message": link.message}
    question = {"method": capabilities.ELICITATION, "params": params}
    number = came_from.round + 1 if came_from else 2
    if (
        call.resumes
        or call.method not in questions.MAY_ASK
        or capabilities.lacking(call.caller.traits.capabilities, question)
        or number > _MOST_ROUNDS
        or (came_from and came_from.server_state == link.awaited)
    ):
        return None
    state = Continuation(_OWN, number, call.id, None, link.awaited)
    return {
        "resultType": "input_required",
        "inputRequests": {_KEY: question},
        "requestState": state,
    }


async def come_back(call: Call, waiters: Mapping[str, Waiter], seconds: float) -> Continuation:
    """Leaves the call as it first was. A client's yes proves nothing, and only makes it wait."""
    state, answers = call.resumes, call.params.pop("inputResponses", {})
    assert state
    call.resumes = call.refusals = None
    if answers.get(_KEY, {}).get("action") == "accept":
        kind, _, which = str(state.server_state).partition(" ")
        await waiters[kind](call, which, min(seconds, LONGEST_WAIT))
    return state
