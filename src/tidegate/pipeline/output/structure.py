"""Shortening structured content so that it still satisfies its tool's output schema."""

from typing import Any

from tidegate.catalog.narrow import StrictChecker
from tidegate.wire.codec import Object, encode
from tidegate.wire.revisions import GATEWAY_META

TRUNCATED = GATEWAY_META + "truncated"

_SHORTEST_TEXT = 200
"""Shorter ones are ids, dates and the like, which a cut would turn into lies."""
_MARK = "… [truncated]"


def shortened(value: Any, schema: Object, room: int, note: str) -> tuple[Any] | None:
    """The value within that room, if it can be valid there.

    Some hosts show a model nothing else, so it carries the note if its schema allows that.
    """
    most = _most_that_fits(value, room - len(note) - len(TRUNCATED) - 8)
    if most is None:
        return None
    plain = _within(value, most, [_MARK])
    candidates = [_within(value, most, [_MARK, f"… {note}"]), plain]
    if type(plain) is dict:
        candidates.insert(0, plain | {TRUNCATED: note})
    try:
        checker = StrictChecker(schema)
    except ValueError:
        return None
    return next(((one,) for one in candidates if checker.accepts(one)), None)


def _most_that_fits(value: Any, room: int) -> int | None:
    """The most items of each list, and hundreds of characters of each text."""

    def fits(most: int) -> bool:
        return len(encode(_within(value, most, [_MARK]))) <= room

    if not fits(0):
        return None
    low, high = 0, 1
    while high < room and fits(high):
        low, high = high, high * 2
    while high - low > 1 + low // 16:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def _within(value: Any, most: int, marks: list[str]) -> Any:
    """Each text that is cut gets the last of the marks, which is used up unless it is the only."""
    if type(value) is dict:
        return {key: _within(part, most, marks) for key, part in value.items()}
    if type(value) is list:
        return [_within(part, most, marks) for part in value[:most]]
    if type(value) is str and len(value) > (length := _SHORTEST_TEXT + 100 * most):
        return value[:length] + (marks.pop() if len(marks) > 1 else marks[0])
    return value
