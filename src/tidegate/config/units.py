"""Timestamps, durations, sizes, counts and rates, as people write them."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from tidegate.config.document import Node
from tidegate.config.schema import any_case, matching
from tidegate.config.values import ValueType, value_type
from tidegate.config.variables import Variables
from tidegate.core.wire.codec import Object

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_PERIODS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_RATE = re.compile(r"([0-9]{1,9})\s*(?:/|per)\s*([0-9]{0,6})\s*(?!ms$)([a-z]+)")
_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?(?:e[+-]?[0-9])?|\.[0-9]+)\s*([a-z]*)")
_NUMBER = r"([0-9][0-9_]*(\.[0-9]+)?([eE][+-]?[0-9])?|\.[0-9]+)"


class Rate(NamedTuple):
    calls: int
    seconds: int

    def __str__(self) -> str:
        return f"{self.calls} calls in {self.seconds} s"


def parse_timestamp(text: str) -> float:
    """Parse ISO 8601, as UTC unless it names a zone. Raises ValueError."""
    when = datetime.fromisoformat(text)
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def parse_duration(text: str) -> float:
    """Parse a duration into seconds. Text that is no duration gives zero."""
    return _parse_quantity(text, _SECONDS)


def _parse_quantity(text: str, units: Mapping[str, float]) -> float:
    quantity = _QUANTITY.fullmatch(text.strip().lower().replace("_", ""))
    return float(quantity[1]) * units.get(quantity[2], 0) if quantity else 0


def _quantity_schema(units: Iterable[str], *examples: str) -> Object:
    text = matching(rf"{_NUMBER}\s*({any_case(units)})?", *examples)
    return text | {"type": ["string", "number"], "exclusiveMinimum": 0}


@value_type(_quantity_schema(_SECONDS, "500ms", "60s", "5m", "1h"))
def duration(node: Node, variables: Variables) -> float:
    if not (seconds := parse_duration(variables.text(node))):
        raise node.error(f"{node.label} is not a duration above zero", "Write it like 500ms, 60s, 5m or 1h")
    return seconds


@value_type(_quantity_schema(_BYTES, "100kB", "32MB", "1MiB"))
def size(node: Node, variables: Variables) -> int:
    if not (amount := round(_parse_quantity(variables.text(node), _BYTES))):
        raise node.error(f"{node.label} is not a size above zero", "Write it like 100kB, 32MB or 1MiB")
    return amount


@value_type(matching(rf"[0-9]+\s*(/|{any_case(['per'])})\s*[0-9]*\s*({any_case(_PERIODS)})[sS]?", "10/minute", "5/30s"))
def rate(node: Node, variables: Variables) -> Rate:
    found = _RATE.fullmatch(variables.text(node).strip().lower())
    length = found and (_PERIODS.get(found[3]) or _PERIODS.get(found[3].removesuffix("s")))
    if not (found and length and int(found[1]) and int(found[2] or 1)):
        raise node.error(f"{node.label} is not a rate", "Write it like 10/minute or 5/30s")
    return Rate(int(found[1]), int(found[2] or 1) * length)


def count(minimum: int, maximum: int) -> ValueType[int]:
    def read(node: Node, variables: Variables) -> int:
        amount = _parse_quantity(variables.text(node), {"": 1})
        if not minimum <= amount <= maximum or amount % 1:
            raise node.error(f"{node.label} is out of range", f"Give a whole number from {minimum} to {maximum}")
        return int(amount)

    return ValueType(matching(_NUMBER) | {"type": ["integer", "string"], "minimum": 1}, read)
