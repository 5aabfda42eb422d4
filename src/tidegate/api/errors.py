"""The API's one exception."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tidegate.core.errors import UserError
from tidegate.core.verdict import UNKNOWN_KEY, VERDICT_KEY
from tidegate.core.wire.codec import value_at
from tidegate.core.wire.jsonrpc import RpcError


class TidegateError(Exception):
    """A bad config, a gateway out of reach, or a request that was refused or failed."""

    __module__ = "tidegate"  # Tracebacks and pickles name the place that will last.

    code: int | None = None
    """The JSON-RPC error's, if it was one."""
    verdict: dict[str, Any] | None = None
    """Why the gateway stopped the request, if it did."""
    _is_unknown_tool = False


def is_unknown_tool(error: TidegateError) -> bool:
    """Whether the gateway has no tool of that name for this caller."""
    return error._is_unknown_tool


@contextmanager
def as_api_errors() -> Iterator[None]:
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
