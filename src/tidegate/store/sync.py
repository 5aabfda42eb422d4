"""Keeps in-memory caches in step with the database, whichever process changed it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.errors import UserError
from tidegate.core.tasks import wait_until_set
from tidegate.store.database import Database
from tidegate.store.errors import DatabaseError, DatabaseUnavailable
from tidegate.store.tables import versions

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25

CacheLoader = Callable[[AsyncConnection, int], Awaitable[None]]
"""Loads the rows that changed after the given version, or all rows for -1. It may see a change twice."""


async def next_version(connection: AsyncConnection) -> int:
    """Allocate the version number with which this transaction marks the rows that it changes."""
    increment = versions.update().values(last=versions.c.last + 1).returning(versions.c.last)
    version: int | None = await connection.scalar(increment)
    if version is None:
        await connection.execute(versions.insert().values(id=1, last=1))
    return version or 1


class CacheSync:
    """Runs the cache loaders when the database has changed: at once for an urgent write, and otherwise by polling."""

    def __init__(self, database: Database) -> None:
        self._loaders: Sequence[CacheLoader] = ()
        self._database = database
        self._loaded_version = -1
        self._loaded_generation: object = None
        self._lock = asyncio.Lock()

    @property
    def is_stale(self) -> bool:
        """Whether an urgent change has yet to be loaded."""
        return self._database.change_signal.generation() != self._loaded_generation

    @property
    def error(self) -> DatabaseError | None:
        """Why this process cannot know whether its caches are stale, if it cannot."""
        return self._database.change_signal.error

    async def refresh(self, *, only_if_stale: bool = False) -> None:
        """Load what has changed. A writer calls this before it answers, so that its change is already in force."""
        async with self._lock:
            if only_if_stale and not self.is_stale:
                return
            if self.error:
                # Reload everything later: a server that comes back without its last commits reuses their versions.
                self._loaded_version = -1
                raise DatabaseUnavailable(self.error)
            generation = self._database.change_signal.generation()
            async with self._database.read() as connection:
                version = await connection.scalar(select(versions.c.last)) or 0
                for load in self._loaders if version != self._loaded_version else ():
                    await load(connection, self._loaded_version if self._loaded_version < version else -1)
            self._loaded_version, self._loaded_generation = version, generation

    @asynccontextmanager
    async def polling(self, loaders: Sequence[CacheLoader], commit_marker: Callable[[], object]) -> AsyncIterator[None]:
        """Run the loaders now, and then in the background for the length of the block.

        `commit_marker` must change with each commit that matters, and be cheaper than a query.
        """
        self._loaders = loaders
        await self.refresh()
        stopping = asyncio.Event()
        task = asyncio.create_task(self._poll(commit_marker, stopping))
        try:
            yield
        finally:
            # The task is not cancelled, because cancelling a query closes its connection.
            stopping.set()
            await asyncio.wait([task])

    async def _poll(self, commit_marker: Callable[[], object], stopping: asyncio.Event) -> None:
        has_failed, seen = False, None
        while not stopping.is_set():
            await wait_until_set(stopping, POLL_SECONDS)
            try:
                if (marker := commit_marker()) != seen:
                    await self.refresh()
                has_failed, seen = False, marker
            except Exception as error:
                if not has_failed:
                    trace = None if isinstance(error, UserError) else error
                    message = "Blocks and sign-ins stay as they were until they can be read. %s"
                    log.warning(message, error, exc_info=trace)
                has_failed = True
