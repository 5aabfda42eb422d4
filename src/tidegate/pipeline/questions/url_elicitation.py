"""Sends a person to one of the gateway's pages in mid-call, to approve or sign in, and then resumes the call."""

import shlex

from tidegate.auth.identity.vault import AccountKey
from tidegate.core.call import Call, Caller, Continuation
from tidegate.core.principal import OWNER, person_of
from tidegate.core.verdict import ActionLink, Deny, Reason
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object, decode, encode
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.errors import SignInNeeded
from tidegate.upstream.per_user import PerUserUpstream
from tidegate.upstream.upstream import Upstream

MAX_WAIT_SECONDS = 300.0

GATEWAY_ORIGIN = ""
"""Stands for the gateway in `Continuation.server`."""
QUESTION_KEY = "tidegate"
_MAX_ROUNDS = 5

_WAIT_KIND = "account"


def is_resuming(continuation: Continuation) -> bool:
    """Whether the round answers the gateway's own elicitation, and not a server's question."""
    return continuation.server == GATEWAY_ORIGIN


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
    state = Continuation(GATEWAY_ORIGIN, next_round, call.id, None, link.wait_key)
    return {"resultType": "input_required", "inputRequests": {QUESTION_KEY: question}, "requestState": state}


def sign_in_denial(server: Upstream, caller: Caller, error: SignInNeeded) -> Deny:
    """Deny a call for want of an account, with the link or command that connects one."""
    assert isinstance(server, PerUserUpstream)
    person, account_index = person_of(caller.principal.user), server.account_index
    problem = f"The server `{server.name}` {error}."
    command = f"run `tidegate login {shlex.quote(server.name)}`"
    if (url := account_index.link_for(person, server.name)) is None:
        advice = f"{problem} The call was not made. Ask the user to {command}, then try again."
        return Deny(Reason.SIGN_IN_REQUIRED, advice)
    other_way = f" (or {command})" if person == OWNER else ""
    advice = f"{problem} The call was not made. Ask the user to open {url}{other_way} and retry."
    account_key = server.account_key_for(person)
    wait_key = f"{_WAIT_KIND} {encode([*account_key, account_index.version_of(account_key)]).decode()}"
    return Deny(Reason.SIGN_IN_REQUIRED, advice, link=ActionLink(url, problem, wait_key))


async def wait_for_account(account_index: AccountIndex, wait_id: str, timeout: float) -> None:
    """Wait until the account that `sign_in_denial` asked for has changed, or the timeout has passed."""
    person, server, version = decode(wait_id.encode(), 2)
    await account_index.wait_for_change(AccountKey(person, server), version, timeout)
