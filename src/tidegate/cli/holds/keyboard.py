"""Reads single keys from a terminal, and tells them from pasted text."""

import asyncio
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tidegate.core.errors import UserError
from tidegate.core.platform.descriptors import unbuffered_terminal

NOT_A_KEY = ""
"""Stands for a paste, an escape sequence, or several keys at once."""

_BURST_SECONDS = 0.05
"""Bytes that follow each other this closely were not typed one by one."""
_MARK_PASTES, _STOP_MARKING_PASTES = "\x1b[?2004h", "\x1b[?2004l"
_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"


class Keyboard:
    def __init__(self) -> None:
        self._is_in_paste = False
        self._tail = b""
        """The last bytes read, in case a paste's marker is split between two reads."""

    async def read_key(self, timeout: float) -> str | None:
        """Return a key in lower case, `NOT_A_KEY`, or None after the timeout. Raises `EOFError` with no terminal."""
        if not (first := await self._read(timeout)):
            return None
        is_key = len(first) == 1 and not self._is_in_paste
        while await self._read(_BURST_SECONDS):
            is_key = False
        return first.decode(errors="replace").lower() if is_key else NOT_A_KEY

    def discard_typed(self) -> None:
        """Drop what has been typed so far. It is read, not flushed, so that no paste's marker is missed."""
        while self._take():
            pass

    async def _read(self, timeout: float) -> bytes:
        # The event loop's reader would make the terminal non-blocking, for writes too.
        is_ready = (await asyncio.to_thread(select.select, [sys.stdin], [], [], timeout))[0]
        if is_ready and not sys.stdin.isatty():
            raise EOFError
        return self._take()

    def _take(self) -> bytes:
        try:
            data = os.read(sys.stdin.fileno(), 4096)
        except OSError:
            raise EOFError from None
        seen = self._tail + data
        if (start := seen.rfind(_PASTE_START)) != (end := seen.rfind(_PASTE_END)):
            self._is_in_paste = start > end
        self._tail = seen[1 - len(_PASTE_START) :]
        return data


@contextmanager
def open_keyboard() -> Iterator[Keyboard]:
    """Take over the terminal's input for the length of the block."""
    with unbuffered_terminal():
        try:
            print(_MARK_PASTES, end="", flush=True)
            yield Keyboard()
        finally:
            with suppress(OSError):
                print(_STOP_MARKING_PASTES, end="", flush=True)


def require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError("--watch needs a terminal. In a script, use `tidegate approvals --json`.")
