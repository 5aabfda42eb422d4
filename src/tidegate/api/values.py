"""Copies JSON between a program and the gateway, so that neither can change the other's values."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.wire.codec import Object, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH


def to_plain_json(value: Any) -> Any:
    """Copy a value into the types that `json.loads` returns, which any SDK can serialise."""
    return json.loads(encode(value))


def to_model_json(value: Any) -> Any:
    """Copy a value for a model's API. Lone surrogates are replaced, since UTF-8 cannot encode them."""
    return replace_lone_surrogates(to_plain_json(value))


def to_gateway_json(value: Mapping[str, Any]) -> Object:
    """Copy a program's value for the gateway. Raises `TidegateError` if it is not strictly JSON."""
    try:
        # Only a check: the gateway's encoder would silently write NaN as null, and convert dates, sets and bytes.
        json.dumps(value, allow_nan=False, default=_reject_non_decimal)
        copy: Object = decode(encode(value), MAX_REQUEST_DEPTH)
    except (TypeError, ValueError, RecursionError) as error:
        raise TidegateError(f"This cannot be sent as JSON: {error}.") from None
    return copy


def _reject_non_decimal(value: object) -> int:
    if not (isinstance(value, Decimal) and value.is_finite()):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return 0
