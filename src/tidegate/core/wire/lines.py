"""Splits a byte stream into lines, in linear time and bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass

_KEPT = 256


@dataclass(frozen=True, slots=True)
class Overlong:
    """Stands for a line that is over the limit. It is reported at once, and the rest of the line is discarded."""

    start: bytes


class LineSplitter:
    """Takes a stream in chunks that are cut anywhere, and gives each line once it is whole."""

    __slots__ = ("_limit", "_on_skipped", "_partial", "_skipping")

    def __init__(self, limit: int, on_skipped: Callable[[bytes], None] | None = None) -> None:
        """`on_skipped` gets the two ends of each overlong line, once it is over."""
        self._limit = limit
        self._on_skipped = on_skipped
        self._partial = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes | Overlong]:
        *ended, rest = chunk.split(b"\n")
        if ended and self._partial:
            self._partial += ended[0]
            ended[0] = bytes(self._partial)
            self._partial.clear()
        if ended and self._skipping:
            self._skipping = False
            self._skip(ended.pop(0))
        lines = [line if len(line) <= self._limit else self._skip(line) for line in ended]
        self._partial += rest
        if not self._skipping and len(self._partial) > self._limit:
            lines.append(Overlong(bytes(self._partial[:_KEPT])))
            self._skipping = True
        if self._skipping:
            del self._partial[_KEPT:-_KEPT]
        return lines

    def _skip(self, line: bytes) -> Overlong:
        if self._on_skipped:
            self._on_skipped(line[:_KEPT] + line[_KEPT:][-_KEPT:])
        return Overlong(line[:_KEPT])
