"""Writes and checks the HTTP headers that repeat parts of a request's body, for load balancers to route on."""

import base64
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import HEADER_MISMATCH, RpcError

PARAMETER_PREFIX = "mcp-param-"

Mirrors = Mapping[str, tuple[str, ...]]
"""For each `Mcp-Param-*` header of a tool, in lower case, the path of the argument it repeats."""

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_OPEN, _CLOSE = "=?base64?", "?="
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def encode_value(text: str) -> str:
    """Make a text fit for a header, wrapped in base64 if it is not plain ASCII."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return _OPEN + base64.b64encode(text.encode(errors="surrogatepass")).decode() + _CLOSE


_encoded_method = lru_cache(64)(encode_value)


def decode_value(value: str) -> str | None:
    """Return the text that a header carries, or None if it is malformed."""
    if not _is_wrapped(value):
        return value if value.isascii() and value.replace("\t", " ").isprintable() else None
    if len(value) < len(_OPEN + _CLOSE):
        return None
    try:
        wrapped = base64.b64decode(value[len(_OPEN) : -len(_CLOSE)], validate=True)
        return wrapped.decode(errors="surrogatepass")
    except ValueError:
        return None


def _is_wrapped(value: str) -> bool:
    return value.startswith(_OPEN) and value.endswith(_CLOSE)


def headers_for(method: str, params: Object) -> dict[str, str]:
    """Return a request's `Mcp-Method` and `Mcp-Name` headers."""
    headers = {"mcp-method": _encoded_method(method)}
    name = params.get(_NAMED_BY[method]) if method in _NAMED_BY else None
    if isinstance(name, str):
        headers["mcp-name"] = encode_value(name)
    return headers


def check_headers(headers: Mapping[str, str], method: str, params: Object, *, required: bool) -> None:
    """Refuse `Mcp-Method` and `Mcp-Name` where they differ from the body."""
    sent = headers.get("mcp-method")
    if sent != method and (required or sent is not None):
        raise mismatch("Mcp-Method", sent)
    if method in _NAMED_BY:
        sent, name = headers.get("mcp-name"), params.get(_NAMED_BY[method])
        if sent is None:
            if required and name is not None:
                raise mismatch("Mcp-Name", sent)
        elif name is None or decode_value(sent) != name:
            raise mismatch("Mcp-Name", sent)


def parameter_headers(mirrors: Mirrors, arguments: Object) -> dict[str, str]:
    """Return the `Mcp-Param-*` headers for a tool's arguments."""
    texts = {header: _text_of(value_at(arguments, path)) for header, path in mirrors.items()}
    return {header: encode_value(text) for header, text in texts.items() if text is not None}


def check_parameter_headers(headers: Mapping[str, str], mirrors: Mirrors, arguments: Object) -> None:
    """Refuse an `Mcp-Param-*` header that is missing, or differs from its argument."""
    for header, path in mirrors.items():
        value, sent = value_at(arguments, path), headers.get(header)
        if not (_text_of(value) is None if sent is None else _repeats(sent, value)):
            raise mismatch(header.title(), sent)


def mismatch(header: str, sent: str | None) -> RpcError:
    problem = "is missing" if sent is None else "does not match the request's body"
    return RpcError(HEADER_MISMATCH, f"The {header} header {problem}.")


def _repeats(sent: str, value: Any) -> bool:
    text = decode_value(sent)
    if text is not None and type(value) in (int, float, Decimal) and _NUMBER.fullmatch(text):
        return Decimal(text) == Decimal(str(value))
    return text is not None and text == _text_of(value)


def _text_of(value: Any) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(Decimal(str(value))))
    return str(value) if isinstance(value, str | int | float | Decimal) else None
