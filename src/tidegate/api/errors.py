"""The API's one exception, and the translation of the gateway's errors into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tidegate.core.errors import UserError
from tidegate.core.verdict import UNKNOWN_KEY, VERDICT_KEY
from tidegate.core.wire.codec import value_at
from tidegate.core.wire.jsonrpc import RpcError


class TidegateError(Exception):
    """Raised for an invalid config, an unreachable gateway, or a request that was refused or failed.

    When a tool fails or the gateway stops its call, `Host.call` returns a `Result` and does not raise.
    """

    __module__ = "tidegate"  # Tracebacks and pickles then use the public import path.

    code: int | None = None
    """The JSON-RPC error code, or None if this was not a JSON-RPC error."""
    verdict: dict[str, Any] | None = None
    """Why the gateway stopped the request, or None if it did not."""
    _is_unknown_tool = False


def is_unknown_tool(error: TidegateError) -> bool:
    """Whether the error says that the caller has no tool of the requested name."""
    return error._is_unknown_tool


@contextmanager
def as_api_errors() -> Iterator[None]:
    """Raise a `UserError` or an `RpcError` from the block as a `TidegateError`."""
    try:
        yield
    except UserError as user_error:
        raise TidegateError(str(user_error)) from None
    except RpcError as rpc_error:
        error = TidegateError(rpc_error.message)
        error.code = rpc_error.code
        error.verdict = value_at(rpc_error.body, ("data", VERDICT_KEY))
        error._is_unknown_tool = value_at(rpc_error.body, ("data", UNKNOWN_KEY)) == "tool"
        raise error from None
