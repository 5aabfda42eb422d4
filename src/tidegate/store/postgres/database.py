"""The database on PostgreSQL: a pool of connections, and a lock by which writers take turns."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakSet

import asyncpg
from sqlalchemy import String, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateColumn

from tidegate.config.database import PostgresConfig
from tidegate.store.database import ConnectionMode, Database
from tidegate.store.postgres import connection as connecting
from tidegate.store.postgres.lease import LeaseChangeSignal

_ISOLATION = {ConnectionMode.READ: "AUTOCOMMIT", ConnectionMode.SNAPSHOT: "REPEATABLE READ"}


class PostgresDatabase(Database):
    change_signal: LeaseChangeSignal

    def __init__(self, address: PostgresConfig) -> None:
        self.address, self.name = address, address.url
        self.change_signal = LeaseChangeSignal(self, address, on_timeout=self._drop_connections)
        self._connections: WeakSet[asyncpg.Connection] = WeakSet()
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connect,
            pool_size=5,
            max_overflow=3,
            pool_timeout=connecting.TRANSACTION_TIMEOUT,
            hide_parameters=True,
        )
        event.listen(self._engine.sync_engine, "checkout", _replace_if_closed)
        self._engines = {
            mode: self._engine.execution_options(isolation_level=level) for mode, level in _ISOLATION.items()
        }

    @asynccontextmanager
    async def connect(self, mode: ConnectionMode) -> AsyncIterator[AsyncConnection]:
        async with AsyncExitStack() as stack:
            stack.enter_context(connecting.translate_errors(self.address))
            limit = await stack.enter_async_context(AsyncExitStack())
            engine = self._engines.get(mode, self._engine)
            connection = await stack.enter_async_context(engine.begin())
            if mode in (ConnectionMode.SNAPSHOT, ConnectionMode.LONG_WRITE):
                await connection.exec_driver_sql(connecting.RELAX_TIMEOUTS)
            else:
                driver = (await connection.get_raw_connection()).driver_connection
                limit.enter_context(connecting.terminate_after(connecting.TRANSACTION_TIMEOUT, driver))
            if mode in (ConnectionMode.WRITE, ConnectionMode.LONG_WRITE):
                await connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({connecting.WRITERS_LOCK})")
            yield connection

    async def close(self) -> None:
        self._drop_connections()
        await self._engine.dispose()

    async def _connect(self) -> asyncpg.Connection:
        self._connections.add(connection := await connecting.connect(self.address))
        return connection

    def _drop_connections(self) -> None:
        """Or each would have to find out for itself that the server is gone."""
        for connection in list(self._connections):
            connection.terminate()


def _replace_if_closed(connection: Any, *_: object) -> None:
    if connection.driver_connection.is_closed():
        raise DisconnectionError


@compiles(CreateColumn, "postgresql")
def _add_c_collation(creation: CreateColumn, compiler: Any, **options: Any) -> str:
    """Text sorts and folds as in SQLite, whatever the server's locale."""
    column: str = compiler.visit_create_column(creation, **options)
    is_text = isinstance(creation.element.type, String)
    return f'{column} COLLATE "C"' if is_text else column
