"""Random keys that can be rotated, stored encrypted under the gateway's secret."""

import os
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.store.secret import Secret
from tidegate.store.sync import next_version
from tidegate.store.tables import wrapped_keys


class DataKey(NamedTuple):
    id: str
    material: bytes
    retired_at: float | None


class WrappedKeys:
    """The current and the retired keys of one purpose."""

    def __init__(self, secret: Secret, purpose: str) -> None:
        self._sealers = [known.sealer_for("wrapped key 1") for known in (secret, secret.previous) if known]
        self._purpose = purpose
        self._has_purpose = wrapped_keys.c.purpose == purpose

    async def all(self, connection: AsyncConnection) -> list[DataKey]:
        """Return the keys, newest first. Those that were wrapped under an unknown secret are left out."""
        query = select(wrapped_keys).where(self._has_purpose).order_by(wrapped_keys.c.version.desc())
        return [
            DataKey(row.id, bytes.fromhex(material), row.retired_at)
            for row in await connection.execute(query)
            for sealer in self._sealers
            if (material := sealer.unseal(row.sealed, self._associated_data(row.id)))
        ]

    async def current(self, connection: AsyncConnection) -> DataKey:
        """Return the key in use. It needs a write transaction, because the key may have to be created."""
        keys = await self.all(connection)
        return keys[0] if keys and not keys[0].retired_at else await self._add(connection)

    async def rotate(self, connection: AsyncConnection, keep_for: float) -> DataKey:
        """Retire the current key and return a new one. Keys retired over `keep_for` seconds ago are deleted."""
        now, retired_at = clock.time(), wrapped_keys.c.retired_at
        retiring = wrapped_keys.update().where(self._has_purpose, retired_at.is_(None))
        await connection.execute(retiring.values(retired_at=now))
        await connection.execute(wrapped_keys.delete().where(self._has_purpose, retired_at <= now - keep_for))
        return await self._add(connection)

    async def _add(self, connection: AsyncConnection) -> DataKey:
        key = DataKey(os.urandom(8).hex(), os.urandom(32), None)
        sealed = self._sealers[0].seal(key.material.hex(), self._associated_data(key.id))
        row = {"id": key.id, "purpose": self._purpose, "sealed": sealed, "version": await next_version(connection)}
        await connection.execute(wrapped_keys.insert().values(row))
        return key

    def _associated_data(self, key_id: str) -> bytes:
        return f"{self._purpose} {key_id}".encode()
