"""A few bytes of memory that a data folder's processes share, to say that they must read again."""

import math
import mmap
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from tidegate.store.errors import DatabaseError

_FILE = "bell"
_SIZE = 8


class MmapChangeSignal:
    acked_version = math.inf
    error: DatabaseError | None = None

    def __init__(self, data: Path) -> None:
        descriptor = os.open(data / _FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # Written, not merely sized: on a full disk, a first write through the map would kill.
            os.pwrite(descriptor, os.urandom(_SIZE), 0)
            self._mmap = mmap.mmap(descriptor, _SIZE)
        finally:
            os.close(descriptor)

    def generation(self) -> bytes:
        return self._mmap[:]

    async def notify(self) -> None:
        self._mmap[:] = os.urandom(_SIZE)

    def subscribe(self, public_key: Callable[[], str], url: Callable[[], str | None]) -> nullcontext[None]:
        return nullcontext()

    async def other_gateways(self) -> list[str | None]:
        return []
