"""Tying a name to the one person whom a provider knows by it, and undoing that."""

from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.names import folded
from tidegate.store.following import next_version
from tidegate.store.grants import revoke_grants
from tidegate.store.keys import mark_revoked, select_keys
from tidegate.store.tables import accounts, identities, oauth_grants, tickets


async def subject_of(connection: AsyncConnection, issuer: str, person: str) -> str | None:
    where = identities.c.issuer == issuer, identities.c.person == person
    subject: str | None = await connection.scalar(select(identities.c.subject).where(*where))
    return subject


async def person_with(connection: AsyncConnection, issuer: str, subject: str) -> str | None:
    where = identities.c.issuer == issuer, identities.c.subject == subject
    person: str | None = await connection.scalar(select(identities.c.person).where(*where))
    return person


async def bind(connection: AsyncConnection, issuer: str, person: str, subject: str) -> bool:
    """False if the name is another subject's."""
    if known := await subject_of(connection, issuer, person):
        return known == subject
    await connection.execute(
        identities.insert().values(issuer=issuer, person=person, subject=subject)
    )
    return True


async def sign_out(connection: AsyncConnection, person: str, client: str | None = None) -> int:
    """Ends their tokens and browser sessions, and says how many grants that were."""
    theirs = oauth_grants.c.person == person
    if client is not None:
        return await revoke_grants(connection, theirs, oauth_grants.c.client == client)
    await connection.execute(tickets.delete().where(tickets.c.person == person))
    return await revoke_grants(connection, theirs)


async def forget(connection: AsyncConnection, person: str) -> None:
    """So that whoever has the name next inherits nothing."""
    await sign_out(connection, person)
    await connection.execute(identities.delete().where(identities.c.person == person))
    emptied = {"sealed": None, "key_id": None, "version": await next_version(connection)}
    await connection.execute(accounts.update().where(accounts.c.person == person).values(emptied))
    for key in await select_keys(connection):
        if folded(key.user) == person and not key.revoked_at:
            await mark_revoked(connection, key.id, datetime.now(UTC))
