"""The audit's SQL that both databases share. It uses the drivers directly: SQLAlchemy would cost more than a call."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

Row = tuple[Any, ...]

COLUMNS = 'seq, time, event, call_id, "user", client, action, server, tool, outcome, detail, hash'
LAST_LINK_QUERY = "SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1"

_CHECKPOINT_COLUMNS = "kind, seq, hash, time, key, signature"
_MAX_SEQ = 2**63 - 1
_PAGE_SIZE = 500


class AuditStore(ABC):
    """Synchronous access to the audit's tables, on one connection."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def transaction(self, *, writes: bool) -> AbstractContextManager[None]:
        """Open a transaction. One that writes excludes other writers, and one that reads sees a snapshot."""

    @abstractmethod
    def _query(self, query: str, *values: Any) -> list[Row]: ...

    def last_link(self, before: str | None = None) -> tuple[int, str] | None:
        """Return the sequence number and hash of the newest record, or of the newest before the given time."""
        if before is None:
            found = self._query(LAST_LINK_QUERY)
        else:
            first_kept = "SELECT seq FROM audit WHERE time >= ? ORDER BY seq LIMIT 1"
            query = f"SELECT seq, hash FROM audit WHERE seq < coalesce(({first_kept}), {_MAX_SEQ})"
            found = self._query(f"{query} ORDER BY seq DESC LIMIT 1", before)
        return found[0] if found else None

    def last_seq(self) -> int:
        return (self.last_link() or (0, ""))[0]

    def records(self, conditions: Sequence[tuple[str, Any]] = (), limit: int | None = None) -> Iterator[Row]:
        """Return matching records, oldest first. Each condition is SQL with one `?`, and its value.

        With a limit, they are the newest that match.
        """
        where = " AND ".join(condition for condition, _ in conditions) or "TRUE"
        query, values = f"SELECT {COLUMNS} FROM audit WHERE {where}", [value for _, value in conditions]
        if limit is not None:
            return reversed(self._query(f"{query} ORDER BY seq DESC LIMIT {limit:d}", *values))
        return self._paginate(f"{query} AND seq <= ?", [*values, self.last_seq()], seq_column=0)

    def delete_up_to(self, up_to: int, limit: int) -> tuple[int, tuple[int, str] | None]:
        """Delete the oldest records. Return how many went, and the sequence number and hash of the last."""
        oldest = "SELECT seq FROM audit WHERE seq <= ? ORDER BY seq LIMIT ?"
        removed = self._query(f"DELETE FROM audit WHERE seq IN ({oldest}) RETURNING seq, hash", up_to, limit)
        if last := max(removed, default=None):
            self._query("DELETE FROM audit_checkpoints WHERE seq < ?", last[0])
        return len(removed), last

    def add_checkpoint(self, checkpoint: Row) -> None:
        insert = f"INSERT INTO audit_checkpoints ({_CHECKPOINT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
        self._query(f"{insert} ON CONFLICT DO NOTHING", *checkpoint)

    def checkpoints(self, kind: str) -> Iterator[Row]:
        query = f"SELECT {_CHECKPOINT_COLUMNS} FROM audit_checkpoints WHERE kind = ?"
        return self._paginate(query, [kind], seq_column=1)

    def head(self) -> Row | None:
        """Return the newest checkpoint. Only PostgreSQL keeps it in the database."""
        return next(iter(self._query(f"SELECT {_CHECKPOINT_COLUMNS} FROM audit_head")), None)

    def _paginate(self, query: str, values: Sequence[Any], seq_column: int) -> Iterator[Row]:
        page = self._query(f"{query} ORDER BY seq LIMIT {_PAGE_SIZE}", *values)
        yield from page
        while len(page) == _PAGE_SIZE:
            after = page[-1][seq_column]
            page = self._query(f"{query} AND seq > ? ORDER BY seq LIMIT {_PAGE_SIZE}", *values, after)
            yield from page
