"""Compares two texts line by line, within a fixed amount of work, so that every change can be seen."""

from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from tidegate.core.text import common_ends
from tidegate.security.approvals.visible_text import look_alikes_in, marker, spell_out, visible

CONTEXT_LINES = 3

_MAX_STEPS = 1_000_000
_MAX_PAIRED_LINES = 200
_MAX_SPELLED_CHANGE = 3
_MAX_BLANK_LINES = 3


class LineKind(StrEnum):
    PLAIN = "plain"
    ADDED = "added"
    REMOVED = "removed"
    FOLDED = "folded"
    """Unchanged, and far from any change."""


class Line(NamedTuple):
    """One line of others' text, with its markers."""

    kind: LineKind
    text: str
    changed: tuple[int, int] | None = None
    """The part of `text` that differs from the line that it replaces, or is replaced by."""


def plain_lines(text: str, kind: LineKind = LineKind.PLAIN) -> list[Line]:
    return list(_lines(text.removesuffix("\n").split("\n"), kind))


class Differ:
    """Makes the diffs of one call. Once its steps are spent, it shows what differs as removed and added in whole."""

    def __init__(self) -> None:
        self.steps_left = _MAX_STEPS

    def compare(self, old_text: str, new_text: str) -> list[Line]:
        shows_ending = bool(old_text and new_text) and old_text.endswith("\n") != new_text.endswith("\n")
        old, new = _split(old_text, shows_ending), _split(new_text, shows_ending)
        lines: list[Line] = []
        for is_equal, before, after in self._runs(old, new):
            if is_equal:
                is_last = before.stop == len(old) and after.stop == len(new)
                lines += _unchanged(old[before], is_first=not lines, is_last=is_last)
            else:
                lines += _replaced(old[before], new[after])
        return lines

    def _runs(self, old: list[str], new: list[str]) -> Iterator[tuple[bool, slice, slice]]:
        start, end = common_ends(old, new)
        old_end, new_end = len(old) - end, len(new) - end
        yield True, slice(0, start), slice(0, start)
        for tag, *bounds in _BoundedMatcher(self, old[start:old_end], new[start:new_end]).get_opcodes():
            old_from, old_to, new_from, new_to = (start + bound for bound in bounds)
            yield tag == "equal", slice(old_from, old_to), slice(new_from, new_to)
        yield True, slice(old_end, len(old)), slice(new_end, len(new))


class _BoundedMatcher(SequenceMatcher[str]):
    """Finds no more matches once the steps are spent. Unbounded, difflib takes cubic time on some texts."""

    b2j: dict[str, list[int]]

    def __init__(self, differ: Differ, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._differ, self._old = differ, old

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if self._differ.steps_left > 0:
            self._differ.steps_left -= sum(1 + len(self.b2j.get(line, ())) for line in self._old[alo:ahi])
        return super().find_longest_match(alo, ahi, blo, bhi) if self._differ.steps_left > 0 else Match(alo, blo, 0)


def _split(text: str, shows_ending: bool) -> list[str]:
    """Split a text into lines. A last line that lacks its newline gets one, as no other line can have that."""
    lines = text.removesuffix("\n").split("\n") if text else []
    if shows_ending and not text.endswith("\n"):
        lines[-1] += "\n"
    return lines


def _ending(line: str) -> str:
    return marker("no newline at the end") if line.endswith("\n") else ""


def _lines(texts: Sequence[str], kind: LineKind) -> Iterator[Line]:
    """Yield the lines. A long run of empty ones is counted, or it could push the rest out of sight."""
    for text, run in groupby(texts):
        count = sum(1 for _ in run)
        if not text and count > _MAX_BLANK_LINES:
            yield Line(kind, marker(f"{count:,} empty lines"))
        else:
            yield from [Line(kind, visible(text.removesuffix("\n")) + _ending(text))] * count


def _unchanged(texts: list[str], *, is_first: bool, is_last: bool) -> Iterator[Line]:
    start, end = 0 if is_first else CONTEXT_LINES, len(texts) - (0 if is_last else CONTEXT_LINES)
    if end - start <= CONTEXT_LINES:
        start = end = 0
    yield from _lines(texts[:start], LineKind.PLAIN)
    yield from _lines(texts[start:end], LineKind.FOLDED)
    yield from _lines(texts[end:], LineKind.PLAIN)


def _replaced(old: list[str], new: list[str]) -> list[Line]:
    if len(old) != len(new) or len(old) > _MAX_PAIRED_LINES:
        return [*_lines(old, LineKind.REMOVED), *_lines(new, LineKind.ADDED)]
    removed = [_against(line, other, LineKind.REMOVED) for line, other in zip(old, new, strict=True)]
    return removed + [_against(line, other, LineKind.ADDED) for line, other in zip(new, old, strict=True)]


def _against(line: str, other: str, kind: LineKind) -> Line:
    """Show a line with the part that differs. Where that is tiny, only its characters' numbers may tell them apart."""
    text, other = line.removesuffix("\n"), other.removesuffix("\n")
    start, same_end = common_ends(text, other)
    end, visible_end = len(text) - same_end, len(text.removesuffix("\r").rstrip(" "))
    is_tiny = max(end, len(other) - same_end) - start <= _MAX_SPELLED_CHANGE
    if end >= visible_end:  # Trailing spaces are marked as one run.
        start, end = min(start, visible_end), len(text)
    also = look_alikes_in(text)
    head, tail = spell_out(text[:start], also, ends_line=False), spell_out(text[end:], also)
    middle = spell_out(text[start:end], also.union(text[start:end]) if is_tiny else also, ends_line=not tail)
    changed = (len(head), len(head) + len(middle)) if middle and (head or tail) else None
    return Line(kind, head + middle + tail + _ending(line), changed)
