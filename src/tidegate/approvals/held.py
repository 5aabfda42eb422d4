"""Held calls. Each step of one's life is a single change in the database, so none happens twice."""

import asyncio
import secrets
import time
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.approvals.taints import Holder, Mark
from tidegate.core.errors import UserError
from tidegate.core.labels import Holds
from tidegate.store.database import Database
from tidegate.store.following import next_version
from tidegate.store.secret import Secret
from tidegate.store.tables import approvals
from tidegate.wire.codec import Object

MAX_OPEN = 100
"""For one principal."""
MAX_BYTES = 1_000_000
PAGE_PATH = "/console/approvals"


class State(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    SPENT = "spent"


_DECIDED = (State.APPROVED, State.DENIED)


class Summary(NamedTuple):
    """All of it is the gateway's own word or a name, and none the agent's reasons."""

    method: str
    server: str
    subject: str
    effect: str | None
    reason: str
    call_id: str
    marks: list[Any]
    """Where the taint had come from, each as a `Mark`'s fields."""
    is_always_tainted: bool

    @property
    def sources(self) -> list[Mark]:
        """Those that an outsider can write first, and the latest of them first."""
        marks = (Mark(*one) for one in self.marks)
        return sorted(marks, key=lambda one: (Holds.UNTRUSTED not in one.holds, -one.time))


class Approval(NamedTuple):
    id: str
    holder: Holder
    state: State
    summary: Summary
    created_at: float
    expires_at: float
    decided_by: str | None

    @property
    def is_open(self) -> bool:
        return self.state is State.PENDING and self.expires_at > time.time()


class Request(NamedTuple):
    """What is kept encrypted, as it may hold anything."""

    params: Object
    untrusted: list[str]

    @property
    def arguments(self) -> Object:
        return self.params.get("arguments") or {}

    @property
    def shown(self) -> Object:
        """The arguments, unless the call has more than those."""
        return self.arguments if self.params.keys() <= {"arguments"} else self.params


class TooMany(Exception):
    pass


class Approvals:
    def __init__(self, database: Database, secret: Secret) -> None:
        self.database = database
        self.decided: dict[Holder, set[str]] = {}
        """The fingerprints of the calls that a person has approved or denied. Some have expired."""
        self._box = secret.box_for("held call 1")
        self._changed = asyncio.Event()

    async def read(self, connection: AsyncConnection, since: int) -> None:
        query = select(approvals.c.person, approvals.c.client, approvals.c.fingerprint)
        rows, self.decided = await connection.execute(query.where(*_live(*_DECIDED))), {}
        for person, client, fingerprint in rows:
            self.decided.setdefault(Holder(person, client), set()).add(fingerprint)
        self._changed.set()
        self._changed = asyncio.Event()

    async def denial_of(self, holder: Holder, *fingerprints: str) -> Approval | None:
        is_meant = approvals.c.fingerprint.in_(fingerprints)
        async with self.database.read() as connection:
            found = await _select(connection, *_same(holder, None), is_meant, *_live(State.DENIED))
        return found[0] if found else None

    async def spend(self, holder: Holder, fingerprint: str) -> Approval | None:
        async with self.database.write() as connection:
            found = await _select(connection, *_same(holder, fingerprint), *_live(State.APPROVED))
            return await _spend(connection, found[0]) if found else None

    async def claim(
        self, holder: Holder, fingerprint: str, summary: Summary, request: Request, seconds: float
    ) -> Approval:
        """The call's approval, now spent; or the one that it waits for or was denied."""
        async with self.database.write() as connection:
            now, unspent = time.time(), approvals.c.state != State.SPENT
            await connection.execute(approvals.delete().where(approvals.c.expires_at <= now))
            for known in await _select(connection, *_same(holder, fingerprint), unspent):
                if known.state is not State.APPROVED:
                    return known
                if spent := await _spend(connection, known):
                    return spent
            counting = select(func.count()).where(*_same(holder, None), *_live(State.PENDING))
            if (await connection.scalar(counting) or 0) >= MAX_OPEN:
                raise TooMany
            new_id = secrets.token_hex(6)
            sealed = self._box.seal(request, new_id.encode())
            held = Approval(new_id, holder, State.PENDING, summary, now, now + seconds, None)
            row = held._asdict() | holder._asdict() | {"summary": summary._asdict()}
            del row["holder"]
            await connection.execute(
                approvals.insert().values(fingerprint=fingerprint, sealed=sealed, **row)
            )
            return held

    async def refund(self, approval_id: str) -> None:
        """For a call that certainly did not run."""
        async with self.database.write(is_urgent=True) as connection:
            await move(connection, approval_id, State.SPENT, State.APPROVED)

    async def await_decision(self, approval_id: str, within: float) -> None:
        with suppress(TimeoutError):
            deadline = time.monotonic() + within
            while True:
                changed = self._changed
                async with self.database.read() as connection:
                    found = await _select(connection, approvals.c.id == approval_id)
                if not (found and found[0].is_open):
                    return
                left = min(deadline - time.monotonic(), found[0].expires_at - time.time())
                await asyncio.wait_for(changed.wait(), left)

    async def request_of(self, approval: Approval) -> Request:
        async with self.database.read() as connection:
            query = select(approvals.c.sealed).where(approvals.c.id == approval.id)
            sealed = await connection.scalar(query)
        if (opened := self._box.open(sealed, approval.id.encode())) is None:
            raise UserError("This call has expired, or was held under another secret.")
        return Request(*opened)


async def select_approvals(connection: AsyncConnection, *, only_open: bool) -> list[Approval]:
    unexpired = approvals.c.expires_at > time.time()
    return await _select(connection, *(_live(State.PENDING) if only_open else [unexpired]))


async def count_open(connection: AsyncConnection, person: str | None) -> int:
    theirs = [] if person is None else [approvals.c.person == person]
    return await connection.scalar(select(func.count()).where(*_live(State.PENDING), *theirs)) or 0


async def find_approval(connection: AsyncConnection, approval_id: str) -> Approval | None:
    is_named = approvals.c.id == approval_id if approval_id.isalnum() else approvals.c.id == ""
    found = await _select(connection, is_named, approvals.c.expires_at > time.time())
    return found[0] if found else None


async def move(
    connection: AsyncConnection, approval_id: str, old: State, new: State, **more: Any
) -> bool:
    """False unless it was still in the old state."""
    moving = approvals.update().where(approvals.c.id == approval_id, *_live(old))
    await next_version(connection)
    return (await connection.execute(moving.values(state=new, **more))).rowcount == 1


async def _spend(connection: AsyncConnection, approval: Approval) -> Approval | None:
    is_spent = await move(connection, approval.id, State.APPROVED, State.SPENT)
    return approval._replace(state=State.SPENT) if is_spent else None


def _live(*states: State) -> list[ColumnElement[bool]]:
    return [approvals.c.state.in_(states), approvals.c.expires_at > time.time()]


def _same(holder: Holder, fingerprint: str | None) -> list[ColumnElement[bool]]:
    whose = [approvals.c.person == holder.person, approvals.c.client == holder.client]
    return whose if fingerprint is None else [*whose, approvals.c.fingerprint == fingerprint]


async def _select(connection: AsyncConnection, *where: ColumnElement[bool]) -> list[Approval]:
    all_but_the_request = (column for column in approvals.c if column.name != "sealed")
    query = select(*all_but_the_request).where(*where).order_by(approvals.c.created_at)
    return list(map(_approval, await connection.execute(query)))


def _approval(row: Row[Any]) -> Approval:
    return Approval(
        row.id,
        Holder(row.person, row.client),
        State(row.state),
        Summary(**row.summary),
        row.created_at,
        row.expires_at,
        row.decided_by,
    )
