"""Moments, durations, sizes, counts and rates."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from tidegate.config.document import Node
from tidegate.config.model import Rate

SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
PERIODS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_RATE = re.compile(r"([0-9]{1,9})\s*(?:/|per)\s*([0-9]{0,6})\s*(?!ms$)([a-z]+)")
_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?(?:e[+-]?[0-9])?|\.[0-9]+)\s*([a-z]*)")


def parse_timestamp(text: str) -> float:
    """From ISO 8601, in UTC unless it names a zone. Raises ValueError."""
    when = datetime.fromisoformat(text)
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def parse_duration(text: str) -> float:
    """In seconds, and zero if it is none."""
    return _parse_quantity(text, SECONDS)


def rate(node: Node, text: str) -> Rate:
    found = _RATE.fullmatch(text.strip().lower())
    length = PERIODS.get(found[3] if found[3] in PERIODS else found[3].removesuffix("s")) if found else None
    if not (found and length and int(found[1]) and int(found[2] or 1)):
        raise node.error(f"{node.label} is not a rate", "Write it like 10/minute or 5/30s")
    return Rate(int(found[1]), int(found[2] or 1) * length)


def seconds(node: Node, text: str) -> float:
    amount = parse_duration(text)
    if not amount:
        raise node.error(f"{node.label} is not a duration above zero", "Write it like 500ms, 60s, 5m or 1h")
    return amount


def size(node: Node, text: str) -> int:
    amount = round(_parse_quantity(text, BYTES))
    if not amount:
        raise node.error(f"{node.label} is not a size above zero", "Write it like 100kB, 32MB or 1MiB")
    return amount


def count(node: Node, text: str, minimum: int, maximum: int) -> int:
    amount = _parse_quantity(text, {"": 1})
    if not minimum <= amount <= maximum or amount % 1:
        raise node.error(f"{node.label} is out of range", f"Give a whole number from {minimum} to {maximum}")
    return int(amount)


def _parse_quantity(text: str, units: Mapping[str, float]) -> float:
    """Zero for anything that cannot be read."""
    quantity = _QUANTITY.fullmatch(text.strip().lower().replace("_", ""))
    return float(quantity[1]) * units.get(quantity[2], 0) if quantity else 0
