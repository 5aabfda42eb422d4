"""What each principal has read. It is in the database before they get to read it."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.call import Exposure
from tidegate.core.clock import timestamp
from tidegate.core.labels import Holds
from tidegate.core.names import folded
from tidegate.core.principal import Principal
from tidegate.store.database import Database
from tidegate.store.faults import Unreachable
from tidegate.store.following import next_version
from tidegate.store.tables import taints
from tidegate.wire.codec import Object

MAX_SOURCES = 200
"""Beyond these, a server's further sources count as one."""

_OTHERS = "*"


class Holder(NamedTuple):
    """A principal without its groups, so that no change to them sheds anything."""

    person: str
    client: str

    @staticmethod
    def of(principal: Principal) -> "Holder":
        return Holder(folded(principal.user), principal.client)


class Mark(NamedTuple):
    server: str
    source: str
    holds: list[str]
    time: float
    call_id: str
    """Of the call that last added to what it holds."""

    def __str__(self) -> str:
        return f"{self.server}__{self.source}"

    def described(self) -> Object:
        when = {"time": timestamp(self.time), "call_id": self.call_id or None}
        return {"source": str(self), "reads": self.holds} | when


class Taint:
    def __init__(self, marks: Iterable[Mark] = (), version: int = 0) -> None:
        self.version = version
        self.marks = {(mark.server, mark.source): mark for mark in marks}
        self._held = {key: frozenset(map(Holds, mark.holds)) for key, mark in self.marks.items()}
        self.holds = frozenset[Holds]().union(*self._held.values())
        self.private_from = {
            mark.server for mark in self.marks.values() if {*mark.holds} - {Holds.UNTRUSTED}
        }

    def covers(self, exposure: Exposure) -> bool:
        held = self._held.get((exposure.server, exposure.source))
        if held is None:
            held = self._held.get(self._key(exposure))
        return held is not None and exposure.holds <= held

    def with_(self, exposure: Exposure, call_id: str, moment: float) -> "Taint":
        key = self._key(exposure)
        holds = exposure.holds.union(self.marks[key].holds if key in self.marks else ())
        return Taint([*self.marks.values(), Mark(*key, sorted(holds), moment, call_id)])

    def _key(self, exposure: Exposure) -> tuple[str, str]:
        key = exposure.server, exposure.source
        has_room = key in self.marks or len(self.marks) < MAX_SOURCES
        return key if has_room else (exposure.server, _OTHERS)


CLEAN = Taint()


class Taints:
    """All of them are in memory, so one that is not there is clean."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_holder: dict[tuple[str, str], Taint] = {}
        self._writing = asyncio.Lock()

    def of(self, principal: Principal) -> Taint:
        return self._by_holder.get((folded(principal.user), principal.client), CLEAN)

    def covers_everywhere(self, principal: Principal, exposure: Exposure) -> bool:
        """This process may have read of a taint that another is yet to hear of."""
        taint = self.of(principal)
        return taint.covers(exposure) and taint.version <= self._database.bell.heard_by_all

    async def read(self, connection: AsyncConnection, since: int) -> None:
        for holder, taint in (await select_taints(connection, taints.c.version > since)).items():
            self._by_holder[holder] = taint

    async def add(self, principal: Principal, exposure: Exposure, call_id: str) -> None:
        holder = Holder.of(principal)
        # Rung outside the turn, so that all who wait for a silent replica wait together.
        try:
            async with self._writing:
                if fault := self._database.bell.fault:
                    raise Unreachable(fault)
                async with self._database.write() as connection:
                    taint = await taint_of(connection, holder)
                    if not taint.covers(exposure):
                        await _put(connection, holder, taint.with_(exposure, call_id, time.time()))
        finally:
            await self._database.bell.ring()


async def select_taints(
    connection: AsyncConnection, *where: ColumnElement[bool]
) -> Mapping[Holder, Taint]:
    rows = await connection.execute(select(taints).where(*where))
    return {
        Holder(row.person, row.client): Taint((Mark(*one) for one in row.marks), row.version)
        for row in rows
    }


async def taint_of(connection: AsyncConnection, holder: Holder) -> Taint:
    return (await select_taints(connection, *_of(holder))).get(holder, CLEAN)


async def clear_taint(connection: AsyncConnection, holder: Holder) -> None:
    await _put(connection, holder, CLEAN)


async def carry_over(connection: AsyncConnection, old_name: str, new_name: str) -> None:
    """For a person whom their provider has renamed."""
    for old, taint in (await select_taints(connection, taints.c.person == old_name)).items():
        await _merge(connection, old._replace(person=new_name), [taint])


async def inherit(connection: AsyncConnection, heir: Holder, *where: ColumnElement[bool]) -> None:
    """Gives an app that has a new id the taint of the same person's earlier ones."""
    earlier = await select_taints(connection, taints.c.person == heir.person, *where)
    if any(taint.marks for taint in earlier.values()):
        await _merge(connection, heir, earlier.values())


async def _merge(connection: AsyncConnection, holder: Holder, others: Iterable[Taint]) -> None:
    merged = await taint_of(connection, holder)
    for mark in (mark for taint in others for mark in taint.marks.values()):
        exposure = Exposure(mark.server, mark.source, frozenset(map(Holds, mark.holds)))
        if not merged.covers(exposure):
            merged = merged.with_(exposure, mark.call_id, mark.time)
    await _put(connection, holder, merged)


async def _put(connection: AsyncConnection, holder: Holder, taint: Taint) -> None:
    row = {"marks": list(taint.marks.values()), "version": await next_version(connection)}
    if not (await connection.execute(taints.update().where(*_of(holder)).values(row))).rowcount:
        await connection.execute(taints.insert().values(row | holder._asdict()))


def _of(holder: Holder) -> tuple[ColumnElement[bool], ...]:
    return taints.c.person == holder.person, taints.c.client == holder.client
