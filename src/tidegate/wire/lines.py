"""Cutting a byte stream into lines, in linear time and bounded memory."""

from dataclasses import dataclass

_KEPT_OF_OVERLONG = 256


@dataclass(frozen=True, slots=True)
class Overlong:
    """Stands for a line that passed the limit. It is given at once; the rest is thrown away."""

    start: bytes


class LineSplitter:
    __slots__ = ("_limit", "_partial", "_skipping")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes | Overlong]:
        *ended, rest = chunk.split(b"\n")
        if ended and self._skipping:
            self._skipping = False
            del ended[0]
        elif ended and self._partial:
            self._partial += ended[0]
            ended[0] = bytes(self._partial)
            self._partial.clear()
        lines = [
            line if len(line) <= self._limit else Overlong(line[:_KEPT_OF_OVERLONG])
            for line in ended
        ]
        if rest and not self._skipping:
            self._partial += rest
            if len(self._partial) > self._limit:
                lines.append(Overlong(bytes(self._partial[:_KEPT_OF_OVERLONG])))
                self._partial.clear()
                self._skipping = True
        return lines
