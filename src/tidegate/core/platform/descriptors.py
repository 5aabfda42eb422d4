"""File descriptors: the limit on their number, and input that is waiting in a pipe or a terminal."""

import fcntl
import resource
import sys
import termios
from contextlib import suppress
from typing import IO

_MAX_OPEN_FILES = 65_536


def open_file_limit() -> int:
    """Return how many files this process may have open. It is negative or huge if there is no limit."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_open_file_limit() -> None:
    """Raise the soft limit, which is usually 256 or 1,024: each connection and each pipe is an open file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))


def has_unread_bytes(pipe: IO[bytes]) -> bool:
    """Whether a pipe holds bytes that its reader has not read."""
    return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def discard_typed_input() -> None:
    """Drop what was typed at the terminal and not yet read. It does nothing if stdin is not a terminal."""
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
