"""Makes others' text safe to show, and short enough."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
REDACTED = "[hidden]"
MIN_SECRET_LENGTH = 6


def printable(text: str) -> str:
    """Escape a text into one line that cannot move a terminal's cursor, recolour it or reorder what it shows."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_multiline(text: str) -> str:
    """Escape a text as `printable` does, but keep its line breaks and tabs."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def escape_invisible(text: str) -> str:
    """Spell out every character that has no shape, for a person who must see all that a line holds."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret in a text.

    A secret shorter than `MIN_SECRET_LENGTH` is left, as it would match ordinary words.
    """
    # Longest first, so that a secret which holds another is hidden whole.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, REDACTED)
    return text


def join_limited(items: Collection[T], limit: int, format_item: Callable[[T], str]) -> str:
    """Join the first `limit` items with commas, and say how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(format_item, islice(items, limit))) + more


def word_set(text: str) -> frozenset[str]:
    """Split a text at white space into a set, for writing long lists of words."""
    return frozenset(text.split())


def common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Count the characters, words or lines that two texts share at their start, and then at the end of the rest."""
    start = _common_length(old, new)
    return start, _common_length(old[start:][::-1], new[start:][::-1])


def _common_length(old: Sequence[str], new: Sequence[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
