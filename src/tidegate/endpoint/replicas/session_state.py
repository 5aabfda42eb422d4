"""The part of a session that replicas share through SQL."""

import hashlib
from collections.abc import Callable

from tidegate.core import clock
from tidegate.core.wire.codec import Object
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.store.sync import next_version
from tidegate.store.tables import tickets

SESSION_TTL_SECONDS = 7 * 24 * 3600
"""A session has a fixed lifetime, because its encrypted id cannot record when it was last used."""
STATE_UNAVAILABLE = "The session's notes are out of reach just now. Nothing was done. Try again."


class SessionStateStore(OneTimeTokens):
    """Stores a session's log level, subscribed URIs and end, and separately its home, under a digest of its id."""

    def generation(self) -> object:
        """Return a value that changes with every urgent update, and whenever one may have been missed."""
        return self._database.change_signal.generation()

    async def get(self, session_id: str) -> Object:
        async with self._database.read() as connection:
            found = await self._find(connection, _digest(session_id))
        return found.content if found else {}

    async def update(
        self, session_id: str, change: Callable[[Object], Object], expires_at: float, *, is_urgent: bool = False
    ) -> Object:
        """Change the state in one transaction, and return it. `change` maps the state to the fields to replace."""
        digest = _digest(session_id)
        async with self._database.write(is_urgent=is_urgent) as connection:
            if is_urgent:
                await next_version(connection)
            found = await self._find(connection, digest)
            state = found.content if found else {}
            state |= change(state)
            await connection.execute(tickets.delete().where(tickets.c.digest == digest))
            await self._insert(connection, digest, state, expires_at - clock.time(), None)
        return state


def _digest(session_id: str) -> str:
    return hashlib.sha256(f"session {session_id}".encode()).hexdigest()
