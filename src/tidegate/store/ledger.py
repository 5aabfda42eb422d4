"""The audit's tables, on a plain SQLite connection: SQLAlchemy would cost more than a call."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tidegate.store.faults import DatabaseError, is_busy, remedy

Row = tuple[Any, ...]

_COLUMNS = "seq, time, event, call_id, user, client, action, server, tool, outcome, detail, hash"
_INSERT = f"INSERT INTO audit ({_COLUMNS}) VALUES (?{', ?' * _COLUMNS.count(',')})"
_CHECKPOINT_COLUMNS = "kind, seq, hash, time, key, signature"


class Busy(DatabaseError):
    """Another process is writing."""


class Ledger:
    def __init__(self, path: Path, *, waits: bool) -> None:
        """One that runs on the event loop neither waits for a lock nor for the disk."""
        self._path = path
        with self._explained():
            self._file = path.stat().st_ino
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=rw",
                uri=True,
                isolation_level=None,
                timeout=10,
                check_same_thread=False,
            )
            self._connection.text_factory = lambda text: text.decode(errors="replace")
            self._connection.execute("PRAGMA synchronous = NORMAL")
            if not waits:
                self._connection.execute("PRAGMA wal_autocheckpoint = 0")
                self._connection.execute("PRAGMA busy_timeout = 0")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        with self._explained():
            self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                self._connection.rollback()

    def last(self, before: str | None = None) -> tuple[int, str] | None:
        """The number and hash of the newest record, or of the newest before that time."""
        if before is None:
            query = self._connection.execute(
                "SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1"
            )
        else:
            query = self._connection.execute(
                "SELECT seq, hash FROM audit WHERE seq < coalesce("
                " (SELECT seq FROM audit WHERE time >= ? ORDER BY seq LIMIT 1), 1e18)"
                " ORDER BY seq DESC LIMIT 1",
                [before],
            )
        found: tuple[int, str] | None = query.fetchone()
        return found

    def newest(self) -> int:
        with self._explained():
            return (self.last() or (0, ""))[0]

    def version_of_others(self) -> int:
        """A number that changes when any other connection commits."""
        with self._explained():
            version: int = self._connection.execute("PRAGMA data_version").fetchone()[0]
            return version

    def append(self, records: Sequence[Row]) -> None:
        self._connection.executemany(_INSERT, records)

    def records(
        self, conditions: Sequence[tuple[str, Any]] = (), newest: int | None = None
    ) -> Iterator[Row]:
        """Oldest first. Each condition is SQL with one `?`, and its value."""
        where = " AND ".join(condition for condition, _ in conditions) or "1"
        query = f"SELECT {_COLUMNS} FROM audit WHERE {where} ORDER BY seq"
        if newest is not None:
            query = f"SELECT * FROM ({query} DESC LIMIT {newest:d}) ORDER BY seq"
        with self._explained():
            cursor = self._connection.execute(query, [value for _, value in conditions])
            # Not from the cursor itself, which would be closed after its connection has been.
            yield from iter(cursor.fetchone, None)

    def remove(self, up_to: int, at_most: int) -> tuple[int, tuple[int, str] | None]:
        """How many went, and the number and hash of the last of them."""
        removed = self._connection.execute(
            "DELETE FROM audit WHERE seq IN"
            " (SELECT seq FROM audit WHERE seq <= ? ORDER BY seq LIMIT ?) RETURNING seq, hash",
            [up_to, at_most],
        ).fetchall()
        if last := max(removed, default=None):
            self._connection.execute("DELETE FROM audit_checkpoints WHERE seq < ?", [last[0]])
        return len(removed), last

    def add_checkpoint(self, checkpoint: Row) -> None:
        self._connection.execute(
            f"INSERT OR IGNORE INTO audit_checkpoints ({_CHECKPOINT_COLUMNS})"
            " VALUES (?, ?, ?, ?, ?, ?)",
            checkpoint,
        )

    def checkpoints(self, kind: str) -> Iterator[Row]:
        query = f"SELECT {_CHECKPOINT_COLUMNS} FROM audit_checkpoints WHERE kind = ? ORDER BY seq"
        return self._connection.execute(query, [kind])

    def save(self) -> int:
        """Put what is committed on the disk itself. Gives the pages in SQLite's log."""
        with self._explained():
            if self._path.stat().st_ino != self._file:
                raise FileNotFoundError("it was replaced while in use")
            pages: int = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
            return pages

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            kind = Busy if is_busy(error) else DatabaseError
            raise kind(self._path, error, remedy(error)) from error
