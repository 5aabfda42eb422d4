"""Stores allowances, and keeps those in force in memory."""

import secrets
from collections.abc import Callable, Container, Set
from typing import NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.principal import Principal, person_of
from tidegate.security.allowances.terms import EVERYONE, AllowanceTerms
from tidegate.store.sync import next_version
from tidegate.store.tables import allowances

MAX_PER_PERSON = 1_000


class Allowance(NamedTuple):
    """Terms that were granted to one person, perhaps for a limited time."""

    id: str
    person: str
    terms: AllowanceTerms
    granted_by: str
    created_at: float
    expires_at: float | None

    @property
    def is_active(self) -> bool:
        return self.expires_at is None or self.expires_at > clock.time()


class AllowanceStore:
    """The active allowances in memory, which `CacheSync` keeps in step with the database."""

    def __init__(self) -> None:
        self.on_corrected: list[Callable[[Set[tuple[str, str]]], None]] = []
        """Each is called after a load, with the server and name of every tool that is said to only read."""
        self._by_person: dict[str, dict[str, Allowance]] = {}

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        for allowance in await _select(connection, allowances.c.version > since):
            own = self._by_person.setdefault(allowance.person, {})
            own[allowance.id] = allowance
            if not allowance.is_active:
                del own[allowance.id]
        corrections = (allowance.terms.only_reads for allowance in self._by_person.get(EVERYONE, {}).values())
        tools = {(server, tool) for server, tool in filter(None, corrections)}
        for callback in self.on_corrected:
            callback(tools)

    def trusted_destinations(self, principal: Principal) -> Set[str]:
        return {allowance.terms.destination for allowance in self.active_for(principal) if allowance.terms.destination}

    def active_for(self, principal: Principal) -> list[Allowance]:
        own = self._by_person.get(person_of(principal.user), {})
        return [allowance for allowance in list(own.values()) if allowance.is_active]


async def select_allowances(connection: AsyncConnection, person: str | None = None) -> list[Allowance]:
    """Read the active allowances of one person, or of everyone."""
    is_live = or_(allowances.c.expires_at.is_(None), allowances.c.expires_at > clock.time())
    conditions = [] if person is None else [allowances.c.person == person]
    return await _select(connection, is_live, *conditions)


async def grant(
    connection: AsyncConnection, person: str, terms: AllowanceTerms, granted_by: str, ttl: float | None
) -> Allowance:
    """Store a new allowance. With no `ttl`, it never expires."""
    if len(await select_allowances(connection, person)) >= MAX_PER_PERSON:
        raise UserError(f"{person} has {MAX_PER_PERSON:,} allowances. Revoke some first.")
    now = clock.time()
    allowance = Allowance(secrets.token_hex(5), person, terms, granted_by, now, ttl and now + ttl)
    row = allowance._asdict() | {"terms": terms._asdict(), "version": await next_version(connection)}
    await connection.execute(allowances.insert().values(row))
    return allowance


async def move_projects(connection: AsyncConnection, person: str, old_clients: Container[str], client: str) -> None:
    """Give an app that has a new credential the projects that it was allowed under its old ones."""
    for allowance in await select_allowances(connection, person):
        if allowance.terms.client in old_clients:
            terms, version = allowance.terms._replace(client=client)._asdict(), await next_version(connection)
            update = allowances.update().where(allowances.c.id == allowance.id)
            await connection.execute(update.values(terms=terms, version=version))


async def revoke(connection: AsyncConnection, *where: ColumnElement[bool]) -> None:
    """Expire the matching allowances. Their rows stay, as that is how running gateways learn of the change."""
    ended = {"expires_at": 0, "version": await next_version(connection)}
    await connection.execute(allowances.update().where(*where).values(ended))


async def _select(connection: AsyncConnection, *where: ColumnElement[bool]) -> list[Allowance]:
    rows = await connection.execute(select(allowances).where(*where).order_by(allowances.c.created_at))
    return [
        Allowance(row.id, row.person, AllowanceTerms(**row.terms), row.granted_by, row.created_at, row.expires_at)
        for row in rows
    ]
