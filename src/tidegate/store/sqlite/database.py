"""The database on SQLite: its files, its settings and its one write lock."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, event
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from tidegate.config.storage_location import SQLITE_FILE
from tidegate.core.platform.files import make_private_file, make_private_folder, restrict_to_owner
from tidegate.store.database import ConnectionMode, Database
from tidegate.store.errors import DatabaseError, is_busy, sqlite_remedy
from tidegate.store.sqlite.invalidation import MmapChangeSignal

_LOCK_WAIT_SECONDS = 10
# A writer takes the lock first, so that what it has read stays true until it commits.
_BEGIN = {
    ConnectionMode.SNAPSHOT: "BEGIN",
    ConnectionMode.WRITE: "BEGIN IMMEDIATE",
    ConnectionMode.LONG_WRITE: "BEGIN IMMEDIATE",
}


class SqliteDatabase(Database):
    def __init__(self, folder: Path) -> None:
        self.path = folder / SQLITE_FILE
        self.name = str(self.path)
        try:
            _prepare_files(self.path)
            self.change_signal = MmapChangeSignal(folder)
        except OSError as error:
            raise DatabaseError(self.path, error, sqlite_remedy(error)) from error
        self._engine = _create_engine(self.path)
        self._engines = {mode: self._engine.execution_options(begin=_BEGIN.get(mode)) for mode in ConnectionMode}

    async def prepare(self) -> None:
        with self._translate_errors():
            await _use_write_ahead_log(self._engine)

    @asynccontextmanager
    async def connect(self, mode: ConnectionMode) -> AsyncIterator[AsyncConnection]:
        with self._translate_errors():
            engine = self._engines[mode]
            async with engine.connect() if mode is ConnectionMode.READ else engine.begin() as connection:
                yield connection

    async def close(self) -> None:
        await self._engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise DatabaseError(self.path, error.orig, sqlite_remedy(error.orig)) from error


def _prepare_files(path: Path) -> None:
    """Leaves a database file that its owner alone can use. SQLite gives its logs the same mode."""
    make_private_folder(path.parent)
    # Never open a file that exists: closing it would drop this process's SQLite locks on it.
    make_private_file(path)
    if not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError("it is not a file that this user can read and write")
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        restrict_to_owner(file)


def _create_engine(path: Path) -> AsyncEngine:
    # With `mode=rw` SQLite does not replace a deleted file by an empty one that all can read.
    url = URL.create("sqlite+aiosqlite", database=path.absolute().as_uri(), query={"uri": "true", "mode": "rw"})
    engine = create_async_engine(
        url,
        # The driver's own BEGIN leaves reads and DDL outside the transaction; `_begin` does not.
        connect_args={"isolation_level": None, "timeout": _LOCK_WAIT_SECONDS},
        hide_parameters=True,
    )
    event.listen(engine.sync_engine, "connect", _enforce_foreign_keys)
    event.listen(engine.sync_engine, "begin", _begin)
    return engine


async def _use_write_ahead_log(engine: AsyncEngine) -> None:
    """Lets readers go on while another process writes. The file remembers the setting."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + _LOCK_WAIT_SECONDS
    async with engine.connect() as connection:
        while True:
            try:
                await connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except OperationalError as error:
                # When two processes switch at once, SQLite refuses one instead of making it wait.
                if not is_busy(error.orig) or clock() > deadline:
                    raise
                await asyncio.sleep(0.01)


def _enforce_foreign_keys(connection: DBAPIConnection, _record: object) -> None:
    cursor = connection.cursor()
    cursor.execute("PRAGMA foreign_keys = ON")
    cursor.close()


def _begin(connection: Connection) -> None:
    if begin := connection.get_execution_options().get("begin"):
        connection.exec_driver_sql(begin)
