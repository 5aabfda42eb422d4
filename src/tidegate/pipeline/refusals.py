"""What a caller gets in place of a server's result."""

from tidegate.core.call import Call
from tidegate.core.verdict import Deny
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.server import Server
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError


class Failed(Exception):
    def __init__(self, verdict: Deny) -> None:
        self.verdict = verdict


def failure(server: Server, error: UpstreamError) -> Deny:
    next_step = (
        "The call may have run: check what it did before you repeat it."
        if error.may_have_run
        else "The call was not made. Try again later, or tell the user."
    )
    advice = f"The server `{server.name}` {server.explain(error).rstrip('.')}. {next_step}"
    return Deny(error.reason, advice, error.may_have_run)


def refusal(call: Call, verdict: Deny) -> Object:
    """A tool's result can tell the model what to do next. Other requests can only fail."""
    if call.method != "tools/call":
        raise RpcError(INTERNAL_ERROR, verdict.advice, verdict.meta())
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": verdict.advice}],
        "isError": True,
        "_meta": verdict.meta(),
    }
