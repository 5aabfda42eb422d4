"""Cache invalidation between the processes of one data folder, through a few bytes of shared memory."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from tidegate.core.platform.files import map_shared_memory
from tidegate.store.errors import DatabaseError

_FILE = "bell"
_SIZE = 8


class MmapChangeSignal:
    """The `ChangeSignal` for SQLite. A writer puts random bytes in a mapped file, and all see them at once."""

    acked_version = math.inf
    error: DatabaseError | None = None

    def __init__(self, folder: Path) -> None:
        self._mmap = map_shared_memory(folder / _FILE, os.urandom(_SIZE))
        # Each call reads this several times, so it is the map's own method, with no Python frame around it.
        self.generation: Callable[[], object] = partial(self._mmap.__getitem__, slice(None))

    async def notify(self) -> None:
        self._mmap[:] = os.urandom(_SIZE)

    def subscribe(self, public_key: Callable[[], str], url: Callable[[], str | None]) -> nullcontext[None]:
        return nullcontext()

    async def other_gateways(self) -> list[str | None]:
        return []
