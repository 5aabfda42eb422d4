"""What a server's result or error becomes inside the gateway."""

from collections.abc import Awaitable
from typing import Any

from tidegate.core.text import shortened
from tidegate.upstream.errors import Unavailable, UpstreamError
from tidegate.wire import capabilities, jsonrpc, questions, results
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

_ABOUT_OUR_REQUEST = (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION)


def checked_result(method: str, result: object, told: bytes) -> Object:
    """`told` is what the server knows of the caller's capabilities."""
    try:
        checked = results.normalise(method, result)
    except results.MalformedResult as fault:
        raise UpstreamError(f"sent a malformed result: {fault}") from None
    if checked["resultType"] == "complete":
        return checked
    if checked["resultType"] != "input_required" or method not in questions.MAY_ASK:
        raise UpstreamError("sent a kind of result that was not asked for")
    if asked := checked_questions(checked.pop("inputRequests", None), told):
        checked["inputRequests"] = asked
    if type(checked.get("requestState", "" if asked else None)) is not str:
        raise UpstreamError("sent a malformed result: it wants input, but does not say which")
    return checked


def checked_questions(requests: Any, told: bytes) -> dict[str, Object]:
    try:
        if type(requests or {}) is not dict:
            raise results.MalformedResult("its inputRequests are not an object")
        asked = {key: questions.checked_question(one) for key, one in (requests or {}).items()}
    except results.MalformedResult as fault:
        raise UpstreamError(f"sent a malformed result: {fault}") from None
    required: Object = {}
    for question in asked.values():
        required |= capabilities.lacking(told, question) or {}
    if required:
        raise capabilities.missing(required)
    return asked


def unanswerable(refusal: RpcError) -> RpcError:
    """The stateless revision has no way to tell a server that its question was refused."""
    problem = f"The server had a question, which got no answer: {shortened(refusal.message, 300)}"
    return RpcError(jsonrpc.INTERNAL_ERROR, problem)


async def unsent_if_failed(preparation: Awaitable[Any]) -> None:
    """Whatever goes wrong in the run-up to a call, the call itself has not run."""
    try:
        await preparation
    except Unavailable:
        raise
    except UpstreamError as error:
        raise Unavailable(str(error)) from None


def relayed_error(error: RpcError) -> Exception:
    if error.code in _ABOUT_OUR_REQUEST:
        return UpstreamError(f"refused the gateway's request: {error.message}")
    return RpcError.relayed(error.body)
