"""The one statement on a call's path, on a connection of its own."""

import asyncpg

from tidegate.config.model import PostgresConfig
from tidegate.store.postgres.connection import connect, terminate_after, translate_errors

COMMIT_TIMEOUT = 5

_INSERT = "INSERT INTO audit_inbox (seal, body) VALUES ($1, $2)"


class AuditInbox:
    def __init__(self, address: PostgresConfig) -> None:
        self._address = address
        self._connection: asyncpg.Connection | None = None

    async def put(self, mac: bytes, body: bytes) -> None:
        """If it raises `DatabaseError`, the row may have been committed or not."""
        if self._connection is None or self._connection.is_closed():
            self._connection = await connect(self._address)
        try:
            with translate_errors(self._address), terminate_after(COMMIT_TIMEOUT, self._connection):
                await self._connection.fetch(_INSERT, mac, body)
        except BaseException:
            self.close()  # After a failover, the next one may reach a server that can write.
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
