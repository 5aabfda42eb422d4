"""Converts a legacy server's error to the 2026-07-28 revision."""

from tidegate.core.wire import jsonrpc
from tidegate.core.wire.jsonrpc import RpcError


def permitted(error: RpcError) -> RpcError:
    """Return the error under a code that the 2026-07-28 revision allows."""
    if error.code == jsonrpc.RESOURCE_NOT_FOUND:
        return error.recoded(jsonrpc.INVALID_PARAMS)
    is_reserved = -32099 <= error.code < jsonrpc.UNSUPPORTED_VERSION
    return error.recoded(jsonrpc.INTERNAL_ERROR) if is_reserved else error
