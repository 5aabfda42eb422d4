"""The model of a principal's taint, and the queries that read and write it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Table, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.core.call import ReadLabels
from tidegate.core.labels import DataLabel
from tidegate.core.principal import Principal, fold_case
from tidegate.core.wire.codec import Object
from tidegate.store.sync import next_version
from tidegate.store.tables import taints

MAX_SOURCES = 200
"""Sources in one taint. Beyond these, each server's further sources count as one."""

_OVERFLOW_SOURCE = "*"


class TaintKey(NamedTuple):
    """Whose taint it is: a principal without its groups, so that a change of groups sheds no taint."""

    person: str
    client: str

    @staticmethod
    @lru_cache(maxsize=4096)
    def for_principal(principal: Principal) -> "TaintKey":
        return TaintKey(fold_case(principal.user), principal.client)

    def selects(self, table: Table) -> tuple[ColumnElement[bool], ...]:
        """Return the conditions that select this principal's rows of a table."""
        return table.c.person == self.person, table.c.client == self.client


class TaintSource(NamedTuple):
    """One tool or other source that a principal has read. It is stored by position, so keep the fields' order."""

    server: str
    source: str
    labels: list[str]
    time: float
    call_id: str
    """The call that last added to the labels."""

    def __str__(self) -> str:
        return f"{self.server}__{self.source}"

    def to_json(self) -> Object:
        when = {"time": clock.timestamp(self.time), "call_id": self.call_id or None}
        return {"source": str(self), "reads": self.labels} | when


class Taint:
    """All that one principal or conversation has read. It is never changed: `with_source` makes a new one."""

    def __init__(self, sources: Iterable[TaintSource] = (), version: int = 0, outside: "Taint | None" = None) -> None:
        self.version = version
        self._outside = outside
        self.sources = {(source.server, source.source): source for source in sources}
        self.labels_by_source = {key: frozenset(map(DataLabel, source.labels)) for key, source in self.sources.items()}
        self.labels = frozenset[DataLabel]().union(*self.labels_by_source.values())
        self.private_servers = {
            source.server for source in self.sources.values() if {*source.labels} - {DataLabel.UNTRUSTED}
        }

    @property
    def outside(self) -> "Taint":
        """The part of a principal's taint that was read outside any conversation, and so counts for each."""
        return self._outside or self

    def covers(self, read_labels: ReadLabels) -> bool:
        """Whether the taint already has these labels from this source."""
        labels = self.labels_by_source.get((read_labels.server, read_labels.source))
        if labels is None:
            labels = self.labels_by_source.get(self._key(read_labels))
        return labels is not None and read_labels.labels <= labels

    def with_source(self, read_labels: ReadLabels, call_id: str, read_at: float) -> "Taint":
        key = self._key(read_labels)
        labels = read_labels.labels.union(self.sources[key].labels if key in self.sources else ())
        return Taint([*self.sources.values(), TaintSource(*key, sorted(labels), read_at, call_id)])

    def merged_with(self, other: "Taint") -> "Taint":
        if not (self.sources and other.sources):
            return self if self.sources else other
        merged = dict(other.sources)
        for key, source in self.sources.items():
            labels = self.labels_by_source[key].union(other.labels_by_source.get(key, ()))
            merged[key] = source._replace(labels=sorted(labels))
        return Taint(merged.values())

    def _key(self, read_labels: ReadLabels) -> tuple[str, str]:
        key = read_labels.server, read_labels.source
        has_room = key in self.sources or len(self.sources) < MAX_SOURCES
        return key if has_room else (read_labels.server, _OVERFLOW_SOURCE)


CLEAN = Taint()


async def select_taints(connection: AsyncConnection, *where: ColumnElement[bool]) -> Mapping[TaintKey, Taint]:
    rows = await connection.execute(select(taints).where(*where))
    return {TaintKey(row.person, row.client): _from_row(row) for row in rows}


async def select_taint(connection: AsyncConnection, taint_key: TaintKey) -> Taint:
    return (await select_taints(connection, *taint_key.selects(taints))).get(taint_key, CLEAN)


async def add_taint(
    connection: AsyncConnection, taint_key: TaintKey, read_labels: ReadLabels, call_id: str, *, is_outside: bool = True
) -> None:
    """Store that a principal has read such text, outside any conversation or in one, unless that is known."""
    taint, now = await select_taint(connection, taint_key), clock.time()
    if not (taint.outside if is_outside else taint).covers(read_labels):
        outside = taint.outside.with_source(read_labels, call_id, now) if is_outside else taint.outside
        whole = taint if taint.covers(read_labels) else taint.with_source(read_labels, call_id, now)
        await _put(connection, taint_key, whole, outside)


async def clear_taint(connection: AsyncConnection, taint_key: TaintKey) -> None:
    """Clear a principal's taint. Each of its conversations keeps what it has read itself."""
    await _put(connection, taint_key, CLEAN, CLEAN)


async def copy_taints_on_rename(connection: AsyncConnection, old_name: str, new_name: str) -> None:
    """Copy a person's taints to the new name that their identity provider has given them."""
    for old, taint in (await select_taints(connection, taints.c.person == old_name)).items():
        await _merge(connection, old._replace(person=new_name), [taint])


async def inherit_taints(connection: AsyncConnection, new_key: TaintKey, *where: ColumnElement[bool]) -> None:
    """Give an app that has a new id the taint of the same person's earlier apps."""
    earlier = await select_taints(connection, taints.c.person == new_key.person, *where)
    if any(taint.sources for taint in earlier.values()):
        await _merge(connection, new_key, earlier.values())


async def _merge(connection: AsyncConnection, taint_key: TaintKey, others: Iterable[Taint]) -> None:
    """Conversations stay under the old key, so what they have read counts for every conversation of the new one."""
    taint, added = await select_taint(connection, taint_key), reduce(Taint.merged_with, others, CLEAN)
    await _put(connection, taint_key, taint.merged_with(added), taint.outside.merged_with(added))


async def _put(connection: AsyncConnection, taint_key: TaintKey, taint: Taint, outside: Taint) -> None:
    is_all_outside = outside.labels_by_source == taint.labels_by_source
    row = {
        "marks": list(taint.sources.values()),
        "outside": None if is_all_outside else list(outside.sources.values()),
        "version": await next_version(connection),
    }
    if not (await connection.execute(taints.update().where(*taint_key.selects(taints)).values(row))).rowcount:
        await connection.execute(taints.insert().values(row | taint_key._asdict()))


def _from_row(row: Row[Any]) -> Taint:
    outside = None if row.outside is None else Taint(starmap(TaintSource, row.outside))
    return Taint(starmap(TaintSource, row.marks), row.version, outside)
