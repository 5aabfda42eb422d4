"""The part of a session that replicas share through SQL."""

import hashlib
from collections.abc import Callable

from tidegate.core import clock
from tidegate.core.wire.codec import Object
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.store.tables import tickets


class SessionStateStore(OneTimeTokens):
    """Stores a session's log level, its subscribed URIs and whether it was deleted, under a digest of its id."""

    async def get(self, session_id: str) -> Object:
        async with self._database.read() as connection:
            found = await self._find(connection, _digest(session_id))
        return found.content if found else {}

    async def update(self, session_id: str, change: Callable[[Object], Object], expires_at: float) -> Object:
        """Change the state in one transaction, and return it. `change` maps the state to the fields to replace."""
        digest = _digest(session_id)
        async with self._database.write() as connection:
            found = await self._find(connection, digest)
            state = found.content if found else {}
            state |= change(state)
            await connection.execute(tickets.delete().where(tickets.c.digest == digest))
            await self._insert(connection, digest, state, expires_at - clock.time(), None)
        return state


def _digest(session_id: str) -> str:
    return hashlib.sha256(f"session {session_id}".encode()).hexdigest()
