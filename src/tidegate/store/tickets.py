"""Short-lived secrets that stand for something: codes, links, sessions, and ids seen before."""

import hashlib
import secrets
import time
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.store.database import Database
from tidegate.store.secret import Secret
from tidegate.store.tables import tickets
from tidegate.wire.codec import Object, encode


class Spent(NamedTuple):
    content: Object
    is_first_use: bool


class Tickets:
    """The database has neither a ticket nor its content in the clear."""

    def __init__(self, database: Database, secret: Secret) -> None:
        self._database = database
        self._box = secret.box_for("ticket 1")

    async def issue(
        self, kind: str, content: Object, seconds: float, person: str | None = None
    ) -> str:
        """One that names its person ends when they leave."""
        ticket = secrets.token_urlsafe(32)
        async with self._database.write() as connection:
            await self._insert(connection, _digest(kind, ticket), content, seconds, person)
        return ticket

    async def read(self, kind: str, ticket: str) -> Object | None:
        async with self._database.read() as connection:
            found = await self._find(connection, _digest(kind, ticket))
        return found.content if found and found.is_first_use else None

    async def spend(self, kind: str, ticket: str) -> Spent | None:
        digest = _digest(kind, ticket)
        async with self._database.write() as connection:
            found = await self._find(connection, digest)
            spending = tickets.update().where(tickets.c.digest == digest).values(is_spent=True)
            await connection.execute(spending)
        return found

    async def take(self, kind: str, ticket: str) -> Object | None:
        """The content, once."""
        found = await self.spend(kind, ticket)
        return found.content if found and found.is_first_use else None

    async def is_new(self, kind: str, name: str, seconds: float) -> bool:
        """True only the first time within so long, for what must not be replayed."""
        digest = _digest(kind, name)
        async with self._database.write() as connection:
            if await self._find(connection, digest):
                return False
            await connection.execute(tickets.delete().where(tickets.c.digest == digest))
            await self._insert(connection, digest, {}, seconds, None)
        return True

    async def _find(self, connection: AsyncConnection, digest: str) -> Spent | None:
        query = select(tickets).where(tickets.c.digest == digest)
        row = (await connection.execute(query.where(tickets.c.expires_at > time.time()))).first()
        content = self._box.open(row.sealed, digest.encode()) if row else None
        return Spent(content, not row.is_spent) if row and content is not None else None

    async def _insert(
        self,
        connection: AsyncConnection,
        digest: str,
        content: Object,
        seconds: float,
        person: str | None,
    ) -> None:
        now, sealed = time.time(), self._box.seal(content, digest.encode())
        await connection.execute(tickets.delete().where(tickets.c.expires_at <= now))
        row = {"digest": digest, "person": person, "sealed": sealed, "expires_at": now + seconds}
        await connection.execute(tickets.insert().values(is_spent=False, **row))


def _digest(kind: str, ticket: str) -> str:
    return hashlib.sha256(encode([kind, ticket])).hexdigest()
