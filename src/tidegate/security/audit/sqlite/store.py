"""The audit's tables, on SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tidegate.security.audit.records import AuditEntry, chain_entries
from tidegate.security.audit.store import COLUMNS, LAST_LINK_QUERY, AuditStore, Row
from tidegate.store.errors import DatabaseError, is_busy, schema_too_new_error, sqlite_remedy
from tidegate.store.revision import is_newer

_INSERT = f"INSERT INTO audit ({COLUMNS}) VALUES (?{', ?' * COLUMNS.count(',')})"


class DatabaseBusy(DatabaseError):
    """Another process is writing."""


class SqliteAuditStore(AuditStore):
    def __init__(self, path: Path, *, blocking: bool) -> None:
        """One that runs on the event loop neither waits for a lock nor for the disk."""
        self._path = path
        with self._translate_errors():
            self._inode = path.stat().st_ino
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=rw",
                uri=True,
                isolation_level=None,
                timeout=10,
                check_same_thread=False,
            )
            self._connection.text_factory = lambda text: text.decode(errors="replace")
            self._connection.execute("PRAGMA synchronous = NORMAL")
            self._connection.execute("PRAGMA case_sensitive_like = ON")
            # Commands that only read the audit open nothing else.
            if is_newer(self._query("SELECT max(version_num) FROM alembic_version")[0][0]):
                self.close()
                raise schema_too_new_error(path)
            if not blocking:
                self._connection.execute("PRAGMA wal_autocheckpoint = 0")
                self._connection.execute("PRAGMA busy_timeout = 0")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        try:
            self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                self._connection.rollback()
        except (sqlite3.Error, OSError):
            with self._translate_errors():
                raise

    def data_version(self) -> int:
        """A number that changes when any other connection commits."""
        with self._translate_errors():
            version: int = self._connection.execute("PRAGMA data_version").fetchone()[0]
            return version

    def extend_chain(self, head: tuple[int, str], entries: list[AuditEntry]) -> tuple[int, str]:
        # Another process may have added to the chain. If records have been removed, the gap stays visible.
        stored = self._connection.execute(LAST_LINK_QUERY).fetchone()
        records = chain_entries(stored if stored and stored[0] > head[0] else head, entries)
        self._connection.executemany(_INSERT, records)
        return records[-1][0], records[-1][-1]

    def touch(self) -> None:
        """A write that changes nothing, to learn whether one is possible."""
        self._connection.execute("PRAGMA user_version = 0")

    def checkpoint_wal(self) -> int:
        """Put what is committed on the disk itself. Gives the pages in SQLite's log."""
        with self._translate_errors():
            if self._path.stat().st_ino != self._inode:
                raise FileNotFoundError("it was replaced while in use")
            pages: int = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
            return pages

    def _query(self, query: str, *values: Any) -> list[Row]:
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error:
            with self._translate_errors():
                raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            kind = DatabaseBusy if is_busy(error) else DatabaseError
            raise kind(self._path, error, sqlite_remedy(error)) from error
