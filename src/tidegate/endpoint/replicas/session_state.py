"""What a session has set since it began, and whether it has ended."""

import hashlib
import time
from collections.abc import Callable

from tidegate.core.wire.codec import Object
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.store.tables import tickets


class SessionStateStore(OneTimeTokens):
    async def get(self, session_id: str) -> Object:
        async with self._database.read() as connection:
            found = await self._find(connection, _digest(session_id))
        return found.content if found else {}

    async def update(self, session_id: str, change: Callable[[Object], Object], expires_at: float) -> Object:
        """`change` is given the notes, and gives the fields that are to differ."""
        digest = _digest(session_id)
        async with self._database.write() as connection:
            found = await self._find(connection, digest)
            state = found.content if found else {}
            state |= change(state)
            await connection.execute(tickets.delete().where(tickets.c.digest == digest))
            await self._insert(connection, digest, state, expires_at - time.time(), None)
        return state


def _digest(session_id: str) -> str:
    return hashlib.sha256(f"session {session_id}".encode()).hexdigest()
