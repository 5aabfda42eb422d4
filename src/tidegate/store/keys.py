"""The queries on bearer keys. A row is added once, revoked at most once and never deleted."""

from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.principal import Principal
from tidegate.store.tables import api_keys


@dataclass(frozen=True)
class KeyRecord:
    id: str
    digest: str = field(repr=False)
    name: str | None
    user: str
    groups: frozenset[str]
    created_at: datetime
    revoked_at: datetime | None = None

    @property
    def principal(self) -> Principal:
        return Principal(self.user, self.id, self.groups)


async def insert_key(connection: AsyncConnection, key: KeyRecord) -> None:
    await connection.execute(
        api_keys.insert().values(
            id=key.id,
            digest=key.digest,
            name=key.name,
            user_name=key.user,
            group_names=sorted(key.groups),
            created_at=key.created_at,
            revoked_at=key.revoked_at,
        )
    )


async def select_keys(connection: AsyncConnection) -> list[KeyRecord]:
    rows = await connection.execute(select(api_keys).order_by(api_keys.c.created_at, api_keys.c.id))
    return [
        KeyRecord(
            id=row.id,
            digest=row.digest,
            name=row.name,
            user=row.user_name,
            groups=frozenset(row.group_names),
            created_at=row.created_at,
            revoked_at=row.revoked_at,
        )
        for row in rows
    ]


async def mark_revoked(connection: AsyncConnection, key_id: str, revoked_at: datetime) -> None:
    await connection.execute(
        api_keys.update().where(api_keys.c.id == key_id).values(revoked_at=revoked_at)
    )


_COUNT_CHANGES = select(func.count() + func.count(api_keys.c.revoked_at))


async def count_key_changes(connection: AsyncConnection) -> int:
    """How many creations and revocations there have been: a cheap way to notice the next one."""
    return (await connection.execute(_COUNT_CHANGES)).scalar_one()
