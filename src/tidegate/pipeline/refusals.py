"""What a caller gets in place of a server's result, and what the records call each ending."""

from typing import Any

from tidegate.core.call import Call, Caller
from tidegate.core.verdict import MAY_HAVE_RUN, Deny, Reason
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RESOURCE_NOT_FOUND, RpcError
from tidegate.pipeline.builtin_tools import connect_account
from tidegate.upstream.errors import SignInNeeded, UpstreamError
from tidegate.upstream.upstream import Upstream


class TargetNotFound(RpcError):
    """Only the audit learns whether it does not exist, or only not for this caller."""

    def __init__(self, code: int, message: str, data: Any = None, *, is_withheld: bool) -> None:
        super().__init__(code, message, data)
        self.is_withheld = is_withheld


def resource_not_found(uri: str, *, is_withheld: bool = False) -> TargetNotFound:
    return TargetNotFound(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri}, is_withheld=is_withheld)


def upstream_denial(server: Upstream, caller: Caller, error: UpstreamError) -> Deny:
    if isinstance(error, SignInNeeded):
        return connect_account.sign_in_denial(server, caller, error)
    next_step = MAY_HAVE_RUN if error.may_have_run else "The call was not made. Try again later, or tell the user."
    cause = server.for_caller(caller).describe_error(error).rstrip(".")
    advice = f"The server `{server.name}` {cause}. {next_step}"
    return Deny(error.reason, advice, error.may_have_run)


def blocked_denial(*, may_have_run: bool) -> Deny:
    advice = "An administrator has blocked this. Do not try again: tell the user."
    return Deny(Reason.BLOCKED, advice, may_have_run)


def denial_result(call: Call, verdict: Deny) -> Object:
    """A tool's result can tell the model what to do next. Other requests can only fail."""
    if call.method != "tools/call":
        raise RpcError(INTERNAL_ERROR, verdict.advice, verdict.meta(call.id))
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": verdict.advice}],
        "isError": True,
        "_meta": verdict.meta(call.id),
    }


def outcome_of(result: Object) -> str:
    if result["resultType"] != "complete":
        return "input_required"
    return "tool_error" if result.get("isError") else "ok"


def outcome_of_error(error: RpcError, *, was_sent: bool) -> str:
    if isinstance(error, TargetNotFound):
        return "not_allowed" if error.is_withheld else "unknown"
    return "error" if was_sent else "invalid_request"
