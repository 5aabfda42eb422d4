"""Encodes and decodes JSON without losing long integers, long decimals or halves of surrogate pairs."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn

import msgspec

Object = dict[str, Any]

_ALWAYS_EXACT_LENGTH = 16


class MalformedJson(ValueError):
    pass


class TooDeep(MalformedJson):
    def __init__(self, limit: int) -> None:
        super().__init__(f"nested more than {limit} levels deep")


def _number(text: str) -> float | Decimal:
    value = float(text)
    if len(text) <= _ALWAYS_EXACT_LENGTH and "e" not in text and "E" not in text:
        return value
    if repr(value) == text:
        return value
    exact = Decimal(text)
    return value if exact == Decimal(repr(value)) else exact


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_decode = msgspec.json.Decoder(float_hook=_number).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def decode(data: bytes, max_depth: int) -> Any:
    """Parse JSON. A number that a float would round becomes a `Decimal`."""
    try:
        try:
            value = _decode(data)
        except msgspec.DecodeError:
            if b"\\ud" not in data and b"\\uD" not in data:
                raise
            # JavaScript that cuts a string inside an emoji sends half a pair: legal JSON, which
            # msgspec refuses.
            value = json.loads(data.decode(), parse_float=_number, parse_constant=_refuse_constant)
    except RecursionError:
        raise TooDeep(max_depth) from None
    except ArithmeticError:
        raise MalformedJson("a number is out of range") from None
    except ValueError as error:
        raise MalformedJson(str(error)) from None
    could_be_deep = len(data) > 2 * max_depth and data.count(b"{") + data.count(b"[") > max_depth
    if could_be_deep and is_deeper(value, max_depth):
        raise TooDeep(max_depth)
    return value


def decode_object(data: bytes, max_depth: int) -> Object | None:
    """Parse a JSON object. Returns None for anything else, whether it is JSON or not."""
    try:
        value = decode(data, max_depth)
    except MalformedJson:
        return None
    return value if type(value) is dict else None


def value_at(value: Any, path: Iterable[str]) -> Any:
    """Follow a path of keys. Returns None if a key is missing, or the path meets something that is not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_deeper(value: Any, limit: int) -> bool:
    """Whether a value is nested more than `limit` levels deep. It does not recurse."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def encode(value: Any) -> bytes:
    """Write JSON on one line."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode_escaped(value)


def indented(value: Any) -> bytes:
    """Write JSON for a person to read."""
    text = encode(value)
    try:
        return msgspec.json.format(text, indent=2)
    except msgspec.DecodeError:  # Half a surrogate pair is left unindented rather than changed.
        return text


def _encode_escaped(value: Any) -> bytes:
    # Plain loops: `map` and comprehensions would spend more of the stack on each level.
    parts = []
    if isinstance(value, list | tuple):
        for item in value:
            parts.append(_encode_escaped(item))
        return b"[%b]" % b",".join(parts)
    if isinstance(value, dict):
        for key, item in value.items():
            parts.append(b"%b:%b" % (_encode_escaped(key), _encode_escaped(item)))
        return b"{%b}" % b",".join(parts)
    return json.dumps(value).encode() if isinstance(value, str) else _encode(value)


def canonical(value: Any) -> bytes:
    """Write JSON that is the same for equal values, whatever their keys' order. It is for comparing, not sending."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=lambda number: {"\0": str(number)}).encode()
