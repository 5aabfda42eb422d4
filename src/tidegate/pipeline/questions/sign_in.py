"""Asks a caller to connect their own account at a server, and waits until they have."""

import shlex

from tidegate.auth.identity.vault import AccountKey
from tidegate.core.call import Caller
from tidegate.core.principal import OWNER, person_of
from tidegate.core.verdict import ActionLink, Deny, Reason
from tidegate.core.wire.codec import decode, encode
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.errors import SignInNeeded
from tidegate.upstream.per_user import PerUserUpstream
from tidegate.upstream.upstream import Upstream

WAIT_KIND = "account"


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
    wait_key = f"{WAIT_KIND} {encode([*account_key, account_index.version_of(account_key)]).decode()}"
    return Deny(Reason.SIGN_IN_REQUIRED, advice, link=ActionLink(url, problem, wait_key))


async def wait_for_account(account_index: AccountIndex, wait_id: str, timeout: float) -> None:
    """Wait until the account that `sign_in_denial` asked for has changed, or the timeout has passed."""
    person, server, version = decode(wait_id.encode(), 2)
    await account_index.wait_for_change(AccountKey(person, server), version, timeout)
