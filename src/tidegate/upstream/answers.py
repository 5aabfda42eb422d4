"""What a server's result or error becomes inside the gateway."""

from collections.abc import Collection
from typing import Any

from tidegate.core.text import redacted
from tidegate.upstream.errors import UpstreamError
from tidegate.wire import jsonrpc, results
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

_ABOUT_OUR_REQUEST = (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION)


def checked_result(method: str, result: object) -> Object:
    try:
        checked = results.normalise(method, result)
    except results.MalformedResult as fault:
        raise UpstreamError(f"sent a malformed result: {fault}") from None
    if checked["resultType"] != "complete":
        raise UpstreamError("sent a kind of result that was not asked for")
    return checked


def relayed_error(error: RpcError, method: str, secrets: Collection[str]) -> Exception:
    if error.code in _ABOUT_OUR_REQUEST:
        return UpstreamError(f"refused the gateway's request: {error.message}")
    # Servers like to quote the credential that they are unhappy with.
    error = RpcError.relayed(_without_secrets(error.body, secrets))
    is_missing = method == "resources/read" and error.code == jsonrpc.INVALID_PARAMS
    return error.recoded(jsonrpc.RESOURCE_NOT_FOUND) if is_missing else error


def _without_secrets(value: Any, secrets: Collection[str], depth: int = 0) -> Any:
    if not secrets:
        return value
    if depth > jsonrpc.MAX_REQUEST_DEPTH:
        return None
    if isinstance(value, dict):
        return {key: _without_secrets(part, secrets, depth + 1) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_secrets(part, secrets, depth + 1) for part in value]
    return redacted(value, secrets) if isinstance(value, str) else value
