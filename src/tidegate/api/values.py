"""JSON between a program and the gateway. Each side gets a copy that the other cannot change."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.wire.codec import Object, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH


def to_plain_json(value: Any) -> Any:
    """As `json` reads it, and so as any SDK can write it."""
    return json.loads(encode(value))


def to_model_json(value: Any) -> Any:
    """Half a surrogate pair cannot be sent as UTF-8."""
    return replace_lone_surrogates(to_plain_json(value))


def to_gateway_json(value: Mapping[str, Any]) -> Object:
    try:
        # The gateway's encoder would write NaN as null, and guess at dates, sets and bytes.
        json.dumps(value, allow_nan=False, default=_reject_non_decimal)
        copy: Object = decode(encode(value), MAX_REQUEST_DEPTH)
    except (TypeError, ValueError, RecursionError) as error:
        raise TidegateError(f"This cannot be sent as JSON: {error}.") from None
    return copy


def _reject_non_decimal(value: object) -> int:
    if not (isinstance(value, Decimal) and value.is_finite()):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return 0
