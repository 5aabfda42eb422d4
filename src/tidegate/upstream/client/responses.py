"""What a server's result or error becomes inside the gateway."""

from collections.abc import Awaitable
from typing import Any

from tidegate.core.text import shorten
from tidegate.core.wire import capabilities, jsonrpc, questions, results
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.upstream.errors import Unavailable, UpstreamError

_GATEWAY_ERROR_CODES = (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION)


def validate_result(method: str, result: object, client_caps: bytes) -> Object:
    """`told` is what the server knows of the caller's capabilities."""
    try:
        checked = results.normalise(method, result)
    except results.MalformedResult as error:
        raise UpstreamError(f"sent a malformed result: {error}") from None
    if checked["resultType"] == "complete":
        return checked
    if checked["resultType"] != "input_required" or method not in questions.MAY_ASK:
        raise UpstreamError("sent a kind of result that was not asked for")
    if input_requests := validate_questions(checked.pop("inputRequests", None), client_caps):
        checked["inputRequests"] = input_requests
    if type(checked.get("requestState", "" if input_requests else None)) is not str:
        raise UpstreamError("sent a malformed result: it wants input, but does not say which")
    return checked


def validate_questions(requests: Any, client_caps: bytes) -> dict[str, Object]:
    try:
        if type(requests or {}) is not dict:
            raise results.MalformedResult("its inputRequests are not an object")
        input_requests = {key: questions.checked_question(one) for key, one in (requests or {}).items()}
    except results.MalformedResult as error:
        raise UpstreamError(f"sent a malformed result: {error}") from None
    required: Object = {}
    for question in input_requests.values():
        required |= capabilities.lacking(client_caps, question) or {}
    if required:
        raise capabilities.missing(required)
    return input_requests


def unanswered_question_error(refusal: RpcError) -> RpcError:
    """The stateless revision has no way to tell a server that its question was refused."""
    problem = f"The server had a question, which got no answer: {shorten(refusal.message, 300)}"
    return RpcError(jsonrpc.INTERNAL_ERROR, problem)


async def await_preflight(preflight: Awaitable[Any]) -> None:
    """Whatever goes wrong in the run-up to a call, the call itself has not run."""
    try:
        await preflight
    except Unavailable:
        raise
    except UpstreamError as error:
        raise Unavailable(str(error)) from None


def relay_error(error: RpcError) -> Exception:
    if error.code in _GATEWAY_ERROR_CODES:
        return UpstreamError(f"refused the gateway's request: {error.message}")
    return RpcError.relayed(error.body)
