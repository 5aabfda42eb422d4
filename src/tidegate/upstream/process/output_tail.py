"""The last lines that a server printed, kept to explain a failure."""

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tidegate.core.net.backpressure import FLOOD_MIN_BYTES
from tidegate.core.text import printable, redact, shorten

_MAX_BYTES = 16_000
_MAX_LINES = 10
_MAX_LINE_CHARS = 300


class OutputTail:
    """A bounded buffer of a server's output. A write costs one append, and lines are made only on request."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._clear()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Replace the output with that of a new process. The old stays on show until it prints or has started."""
        self._is_outdated = True
        try:
            yield
        finally:
            if self._is_outdated:
                self._clear()

    def _clear(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._is_truncated = self._is_outdated = False

    def write_stdout_noise(self, line: bytes) -> None:
        """Keep a line from stdout that is not a JSON-RPC message."""
        self.write(b"(stdout) %b\n" % line[:FLOOD_MIN_BYTES])

    def write(self, chunk: bytes) -> None:
        if self._is_outdated:
            self._clear()
        self._chunks.append(chunk)
        self._size += len(chunk)
        while self._size - len(self._chunks[0]) >= _MAX_BYTES:
            self._size -= len(self._chunks.popleft())
            self._is_truncated = True

    def lines(self, limit: int = _MAX_LINES) -> list[str]:
        """Return the last lines, redacted, shortened and safe to print."""
        text = redact(b"".join(self._chunks).decode(errors="replace"), self._secrets)
        # A line that lost its start may hold the end of a secret, which would not be recognised.
        lines = [line.rstrip() for line in text.split("\n")[self._is_truncated :] if line.strip()]
        return [printable(shorten(line, _MAX_LINE_CHARS)) for line in lines[-limit:]]
