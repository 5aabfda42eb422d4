"""Shortening structured content so that it still satisfies its tool's output schema."""

from itertools import islice
from typing import Any

from tidegate.catalog.narrow import StrictChecker
from tidegate.wire.codec import Object, encode
from tidegate.wire.revisions import GATEWAY_META

TRUNCATED = GATEWAY_META + "truncated"

_SHORTEST_TEXT = 200
"""Shorter ones are ids, dates and the like, which a cut would turn into lies."""
_FEWEST_KEYS = 100
"""With fewer, an object is a record and not a table."""
_MARK = "… [truncated]"
_IS_NOT_CUT = {"not": {"type": "string", "pattern": r"… \["}}


def shortened(value: Any, schema: Object, room: int, note: str) -> tuple[Any] | None:
    """The value within that room, if it can be valid there.

    Some hosts show a model nothing else, so it carries the note if its schema allows that.
    """
    most = _most_that_fits(value, room - len(note) - len(TRUNCATED) - 8)
    if most is None:
        return None
    cut, left_out = _within(value, most, [_MARK]), _within(value, most, [])
    noted = _within(value, most, [_MARK, f"… {note}"])
    candidates = [_with_note(cut, note), noted, cut, _with_note(left_out, note), left_out]
    try:
        checker = StrictChecker(_sparing_formats(schema))
    except ValueError:
        return None
    fitting = (one for one in candidates if len(encode(one)) <= room)
    return next(((one,) for one in fitting if checker.accepts(one)), None)


def _with_note(value: Any, note: str) -> Any:
    return value | {TRUNCATED: note} if type(value) is dict else value


def _sparing_formats(schema: Any) -> Any:
    """Half of a URI, or of an image in base64, is none."""
    if type(schema) is list:
        return list(map(_sparing_formats, schema))
    if type(schema) is not dict:
        return schema
    spared = {key: _sparing_formats(part) for key, part in schema.items()}
    if any(type(schema.get(key)) is str for key in ("format", "contentEncoding")):
        spared["allOf"] = [*spared.get("allOf", ()), _IS_NOT_CUT]
    return spared


def _most_that_fits(value: Any, room: int) -> int | None:
    """The most items of each list or table, and hundreds of characters of each text."""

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
    """Each text that is cut gets the last of the marks, which is used up unless it is the only.

    With no marks, such a text is left out.
    """
    length = _SHORTEST_TEXT + 100 * most

    def stays(part: Any) -> bool:
        is_long = type(part) is str and len(part) > length
        return not is_long or (bool(marks) and not part.startswith("data:"))

    if type(value) is dict:
        pairs = islice(value.items(), _FEWEST_KEYS + most)
        return {key: _within(part, most, marks) for key, part in pairs if stays(part)}
    if type(value) is list:
        return [_within(part, most, marks) for part in value[:most] if stays(part)]
    if type(value) is str and len(value) > length and marks:
        return value[:length] + (marks.pop() if len(marks) > 1 else marks[0])
    return value
