"""Telling a caller that a server needs their own account, and the tool that asks for the link."""

import shlex
from collections.abc import Sequence

from tidegate.auth.identity.vault import AccountKey
from tidegate.core.call import Call, Caller
from tidegate.core.principal import OWNER, person_of
from tidegate.core.verdict import ActionLink, CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object, decode, encode
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.errors import SignInNeeded
from tidegate.upstream.upstream import Upstream

CONNECT_TOOL = "tidegate__connect"
WAIT_KIND = "account"


def tool_definitions(servers: Sequence[Upstream], caller: Caller) -> list[Object]:
    """The tool, if any server is waiting for this caller's account."""
    waiting = [server.name for server in servers if server.for_caller(caller).needs_sign_in]
    schema = {"type": "object", "properties": {"server": {"type": "string", "enum": waiting}}}
    tool = {
        "name": CONNECT_TOOL,
        "title": "Connect an account",
        "description": "Gives the link at which the user connects their account. "
        f"Until then, the tools of these servers may be missing: {', '.join(waiting)}.",
        "inputSchema": schema | {"required": ["server"]},
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    }
    return [tool] if waiting else []


def call_connect_tool(servers: Sequence[Upstream], call: Call) -> Object:
    arguments = call.params.get("arguments")
    name = arguments.get("server") if type(arguments) is dict else None
    server = next((one for one in servers if one.name == name and one.per_user), None)
    if server is None:
        raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, "Name one of the servers in the description."))
    if server.for_caller(call.caller).needs_sign_in:
        raise CallDenied(sign_in_denial(server, call.caller, SignInNeeded()))
    text = f"The server `{server.name}` needs nothing more. Its tools are listed."
    assert server.per_user
    if url := server.per_user.account_index.link_for(person_of(call.caller.principal.user), server.name):
        text += f" To connect another account, the user can open {url}"
    return {"resultType": "complete", "content": [{"type": "text", "text": text}]}


def sign_in_denial(server: Upstream, caller: Caller, error: SignInNeeded) -> Deny:
    assert server.per_user
    person, account_index = person_of(caller.principal.user), server.per_user.account_index
    problem = f"The server `{server.name}` {error}."
    command = f"run `tidegate login {shlex.quote(server.name)}`"
    if (url := account_index.link_for(person, server.name)) is None:
        advice = f"{problem} The call was not made. Ask the user to {command}, then try again."
        return Deny(Reason.SIGN_IN_REQUIRED, advice)
    other_way = f" (or {command})" if person == OWNER else ""
    advice = f"{problem} The call was not made. Ask the user to open {url}{other_way} and retry."
    account_key = server.per_user.account_key_for(person)
    wait_key = f"{WAIT_KIND} {encode([*account_key, account_index.version_of(account_key)]).decode()}"
    return Deny(Reason.SIGN_IN_REQUIRED, advice, link=ActionLink(url, problem, wait_key))


async def wait_for_account(account_index: AccountIndex, call: Call, wait_id: str, timeout: float) -> None:
    person, server, version = decode(wait_id.encode(), 2)
    await account_index.wait_for_change(AccountKey(person, server), version, timeout)
