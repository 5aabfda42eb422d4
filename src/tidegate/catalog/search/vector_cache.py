"""A cache of embedding vectors on disk, shared by processes."""

import logging
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

from tidegate.core.platform.files import make_private_folder

log = logging.getLogger(__name__)

_MAX_VECTORS = 100_000
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_CREATE = "CREATE TABLE IF NOT EXISTS vectors (key TEXT UNIQUE, vector BLOB, checksum INTEGER)"
_SELECT = "SELECT CAST(vector AS BLOB), checksum FROM vectors WHERE key = ?"
_INSERT = "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)"
_DROP_OLDEST = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"


class VectorCache:
    """Stores vectors in a SQLite file. A failure is logged and costs only time, and a corrupt file is deleted."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "vectors.db"

    def read(self, keys: list[str]) -> dict[str, bytes]:
        """Return the vectors that are stored under these keys and pass their checksum."""
        try:
            with self._connect() as database:
                database.execute(_CREATE)
                return {
                    key: vector
                    for key in keys
                    for vector, checksum in database.execute(_SELECT, (key,))
                    if vector and zlib.crc32(vector) == checksum
                }
        except (sqlite3.Error, OSError) as error:
            self._recover(error)
            return {}

    def write(self, vectors: dict[str, bytes]) -> None:
        rows = [(key, vector, zlib.crc32(vector)) for key, vector in vectors.items()]
        try:
            with self._connect() as database, database:
                database.execute(_CREATE)
                database.executemany(_INSERT, rows)
                database.execute(_DROP_OLDEST, (_MAX_VECTORS,))
        except (sqlite3.Error, OSError) as error:
            self._recover(error)

    def _connect(self) -> closing[sqlite3.Connection]:
        make_private_folder(self._path.parent)
        return closing(sqlite3.connect(self._path))

    def _recover(self, error: Exception) -> None:
        log.warning("The cache of embeddings, %s, cannot be used: %s", self._path, error)
        if getattr(error, "sqlite_errorcode", None) in _CORRUPTION_CODES:
            with suppress(OSError):
                self._path.unlink()
