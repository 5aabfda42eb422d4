"""Advisory file locks between processes. The kernel releases one when its last holder ends, however it ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on a folder, blocking until it is free."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def lock_without_waiting(descriptor: int) -> None:
    """Lock an open file exclusively, or raise `BlockingIOError`. A child that inherits the descriptor holds it too."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
