"""Call counts and durations over time, for the console. Each record is read once, and only when a page asks."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Integer, case, cast, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.security.audit.outcomes import OutcomeKind, classify_outcome
from tidegate.security.audit.query import SCAN_CHUNK_SIZE, AuditFilter, seq_at, seq_bounds
from tidegate.store.database import Database
from tidegate.store.tables import audit

COUNT_SECONDS = 0.3

_TIME_TEMPLATE = "1970-01-01T00:00+00:00"
# The detail of an outcome begins with `{"ms":`.
_MS_TEXT = func.substr(audit.c.detail, 7, 9)
_MS_LENGTH = func.length(_MS_TEXT) - func.length(func.ltrim(_MS_TEXT, "0123456789"))
_MS = cast(literal("0").concat(func.substr(_MS_TEXT, 1, _MS_LENGTH)), Integer)
_ROUNDED_MS = case(
    (audit.c.event != "outcome", None),
    *((10 ** (power + 2) > _MS, _MS // 10**power * 10**power) for power in range(3)),
    else_=_MS // 1000 * 1000,
)


class StatsWindow(NamedTuple):
    """A period that ends now, divided into buckets of equal length."""

    buckets: int
    bucket_seconds: int
    prefix_length: int
    """How many leading characters of a record's timestamp decide its bucket."""


@dataclass
class StatsBucket:
    outcome_counts: Counter[OutcomeKind] = field(default_factory=Counter)
    durations: Counter[int] = field(default_factory=Counter)
    """How many calls took each number of milliseconds, of those that reached a server."""

    def percentile(self, fraction: float) -> int | None:
        if not (durations := sorted(self.durations)):
            return None
        cumulative = list(accumulate(map(self.durations.__getitem__, durations)))
        return durations[bisect_left(cumulative, fraction * cumulative[-1])]

    @staticmethod
    def merge(buckets: Iterable["StatsBucket"]) -> "StatsBucket":
        total = StatsBucket()
        for bucket in buckets:
            total.outcome_counts.update(bucket.outcome_counts)
            total.durations.update(bucket.durations)
        return total


class CallStats:
    """Running totals of the calls that match the filters. `is_behind` means that some records are not counted yet."""

    def __init__(self, window: StatsWindow, where: Sequence[AuditFilter]) -> None:
        self.is_behind = True
        self._window = window
        self._where = audit.c.event != "call", audit.c.call_id.is_not(None), *where
        self._buckets: defaultdict[int, StatsBucket] = defaultdict(StatsBucket)
        self._next_seq = 0
        self._counted_at = 0.0
        self._lock = asyncio.Lock()

    async def buckets(self, database: Database) -> list[StatsBucket]:
        """Count new records and return the buckets, oldest first. What there is no time for is left for next time."""
        count, seconds, _ = self._window
        async with self._lock, database.read() as connection:
            first = int(clock.time() // seconds) - count + 1
            if self._counted_at < first * seconds:
                self._next_seq = await seq_at(connection, first * seconds)
            self._counted_at, (_, last) = clock.time(), await seq_bounds(connection)
            deadline = clock.monotonic() + COUNT_SECONDS
            while self._next_seq <= last and clock.monotonic() < deadline:
                await self._count(connection, min(self._next_seq + SCAN_CHUNK_SIZE - 1, last))
            self.is_behind = self._next_seq <= last
        for old in [number for number in self._buckets if number < first]:
            del self._buckets[old]
        return [self._buckets.get(first + number, StatsBucket()) for number in range(count)]

    async def _count(self, connection: AsyncConnection, up_to: int) -> None:
        when = func.substr(audit.c.time, 1, self._window.prefix_length).label("slot")
        keys = when, audit.c.outcome, _ROUNDED_MS.label("ms")
        query = select(*keys, func.count()).where(audit.c.seq.between(self._next_seq, up_to))
        rows = await connection.execute(query.where(*self._where).group_by(*keys))
        for start, outcome, ms, count in rows:
            if (kind := classify_outcome(outcome)) is not OutcomeKind.ASKED:
                bucket = self._buckets[_parse_time_prefix(start) // self._window.bucket_seconds]
                bucket.outcome_counts[kind] += count
                if ms is not None:
                    bucket.durations[ms] += count
        self._next_seq = up_to + 1


@lru_cache(maxsize=256)
def _parse_time_prefix(prefix: str) -> int:
    return int(datetime.fromisoformat(prefix + _TIME_TEMPLATE[len(prefix) :]).timestamp())
