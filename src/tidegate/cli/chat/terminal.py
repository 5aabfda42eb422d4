"""The chat's terminal input and output."""

import asyncio
import os
import select
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TextIO

from tidegate.core.platform.descriptors import discard_typed_input
from tidegate.core.text import printable_multiline

_LINE_LIMIT = 4096
"""A Linux terminal silently drops whatever is typed on a line beyond this many bytes."""
_POLL_INTERVAL = 0.1


class ChatTerminal:
    """Writes the model's text to stdout and all else to stderr. Control characters are always escaped."""

    def __init__(self) -> None:
        self._unterminated_stream: TextIO | None = None
        """The stream whose last line has no newline yet, if there is one."""
        self._prompt_lock = asyncio.Lock()
        self._deferred_lines: list[str] = []

    def stream(self, text: str) -> None:
        """Write a piece of the model's text as it arrives."""
        self._write(sys.stdout, text.replace("\r", ""))

    def print_lines(self, *lines: str) -> None:
        self.end_line()
        self._write(sys.stderr, "".join(f"{line}\n" for line in lines))

    def print_status(self, line: str) -> None:
        """Print a status line. While a question is open, the line waits until the question has been answered."""
        if self._prompt_lock.locked():
            self._deferred_lines.append(line)
        else:
            self.print_lines(line)

    def end_line(self) -> None:
        if self._unterminated_stream:
            self._write(self._unterminated_stream, "\n")

    @asynccontextmanager
    async def exclusive_prompt(self) -> AsyncIterator[None]:
        """Reserve the terminal for one question. Input typed earlier is discarded, so that it cannot be the answer."""
        async with self._prompt_lock:
            discard_typed_input()
            try:
                yield
            finally:
                self.print_lines(*self._deferred_lines)
                self._deferred_lines.clear()

    async def read_line(self, prompt: str) -> str | None:
        """Prompt for a line. Returns None at the end of input."""
        while True:
            self.end_line()
            self._write(sys.stderr, prompt)
            line = await _read_stdin_line()
            if line is None:
                return None
            self._unterminated_stream = None
            if len(line) < _LINE_LIMIT:
                return line.decode(errors="replace").rstrip("\r\n")
            self.print_lines("The terminal has cut that line short. Type it as several, each ending in \\.")

    async def choose(self, question: str, *words: str, synonyms: Mapping[str, str] = {}) -> str:
        """Ask for one of `words` or "no", typed in full or as its first letter. An empty answer means "no"."""
        offered = "/".join([*(word[0] for word in words), "N"])
        while typed := (await self.read_line(f"{question} [{offered}] ") or "").strip().lower():
            for word in (*words, "no", *synonyms):
                if typed in (word, word[0]):
                    return synonyms.get(word, word)
            self.print_lines(f"Type {', '.join(words)} or no.")
        return "no"

    def _write(self, stream: TextIO, text: str) -> None:
        if text:
            with suppress(OSError):  # The terminal has gone, and the next read ends the chat.
                stream.buffer.write(printable_multiline(text).encode(stream.encoding, "backslashreplace"))
                stream.buffer.flush()
            self._unterminated_stream = None if text.endswith("\n") else stream


async def _read_stdin_line() -> bytes | None:
    """Read a line by polling. The event loop's reader would make the terminal non-blocking, for writes too."""
    line = b""
    while not line.endswith(b"\n"):
        while not (await asyncio.to_thread(select.select, [sys.stdin], [], [], _POLL_INTERVAL))[0]:
            pass
        # Ctrl-C empties the terminal's queue, so check again: a read could otherwise block.
        if select.select([sys.stdin], [], [], 0)[0]:
            try:
                more = os.read(sys.stdin.fileno(), 2 * _LINE_LIMIT)
            except OSError:
                more = b""
            if not more:
                return None
            line += more
    return line
