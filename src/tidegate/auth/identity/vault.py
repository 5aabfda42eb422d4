"""Stores people's credentials for upstream servers, encrypted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.wire.codec import Object, encode
from tidegate.store.database import Database
from tidegate.store.sealer import Sealer
from tidegate.store.secret import Secret
from tidegate.store.sync import next_version
from tidegate.store.tables import accounts
from tidegate.store.wrapped_keys import DataKey, WrappedKeys

LEASE_SECONDS = 45

_LEASE_POLL_INTERVAL = 0.05


class AccountKey(NamedTuple):
    """Identifies one stored credential: whose it is, and for which server."""

    person: str
    """Empty for the gateway's own credential."""
    server: str
    """Empty for the tokens from the person's sign-in at the identity provider."""

    @property
    def where_clause(self) -> ColumnElement[bool]:
        return (accounts.c.person == self.person) & (accounts.c.server == self.server)


class Vault:
    """Reads and writes credentials. Each is bound to its `AccountKey`, so a row that is moved cannot be decrypted."""

    def __init__(self, database: Database, secret: Secret) -> None:
        self._database = database
        self._keys = WrappedKeys(secret, "vault")

    async def get(self, account_key: AccountKey) -> Object | None:
        # In a transaction, so that a rotation cannot come between the row and its key.
        async with self._database.write() as connection:
            return await self._get(connection, account_key)

    async def put(self, account_key: AccountKey, content: Object | None) -> None:
        """Replace an account, or remove it with None. Running gateways notice the change."""
        async with self._database.write() as connection:
            row = await self._encrypt(connection, account_key, content)
            row |= {"version": await next_version(connection)}
            changed = await connection.execute(accounts.update().where(account_key.where_clause).values(row))
            if not changed.rowcount:
                row |= account_key._asdict() | {"leased_until": 0}
                await connection.execute(accounts.insert().values(row))

    async def update(self, account_key: AccountKey, previous: Object, changes: Object) -> None:
        """Change some fields of an account, unless another account has replaced `previous` meanwhile."""
        async with self._database.write() as connection:
            content = await self._get(connection, account_key)
            if content and content.get("id") == previous.get("id"):
                row = await self._encrypt(connection, account_key, content | changes)
                await connection.execute(accounts.update().where(account_key.where_clause).values(row))

    @asynccontextmanager
    async def lease(self, account_key: AccountKey) -> AsyncIterator[Object | None]:
        """Yield an account to one process at a time, since a refresh token can be used only once."""
        while True:
            async with self._database.write() as connection:
                now = clock.time()
                acquire = accounts.update().where(account_key.where_clause, accounts.c.leased_until < now)
                acquired = await connection.execute(acquire.values(leased_until=now + LEASE_SECONDS))
                content = await self._get(connection, account_key)
            if acquired.rowcount or content is None:
                break
            await asyncio.sleep(_LEASE_POLL_INTERVAL)
        try:
            yield content
        finally:
            async with self._database.write() as connection:
                await connection.execute(accounts.update().where(account_key.where_clause).values(leased_until=0))

    async def rotate(self, connection: AsyncConnection) -> int:
        """Encrypt every account under a new key and destroy the old key. Returns the number of accounts."""
        keys = await self._keys.all(connection)
        rows = (await connection.execute(select(accounts).where(has_credential()))).all()
        contents = {AccountKey(row.person, row.server): _decrypt_row(row, keys) for row in rows}
        if unreadable := sum(content is None for content in contents.values()):
            raise UserError(
                f"{unreadable} stored accounts were encrypted under another secret. Give it as "
                "TIDEGATE_OLD_SECRET, or remove them with `tidegate accounts disconnect --all`."
            )
        key = await self._keys.rotate(connection, keep_for=0)
        for account_key, content in contents.items():
            row = _encrypt_row(key, account_key, content)
            await connection.execute(accounts.update().where(account_key.where_clause).values(row))
        return len(rows)

    async def _get(self, connection: AsyncConnection, account_key: AccountKey) -> Object | None:
        row = (await connection.execute(select(accounts).where(account_key.where_clause))).first()
        return _decrypt_row(row, await self._keys.all(connection)) if row else None

    async def _encrypt(self, connection: AsyncConnection, account_key: AccountKey, content: Object | None) -> Object:
        if content is None:
            return {"sealed": None, "key_id": None}
        return _encrypt_row(await self._keys.current(connection), account_key, content)


def has_credential() -> ColumnElement[bool]:
    return accounts.c.sealed.is_not(None)


async def changed_accounts(connection: AsyncConnection, since: int) -> dict[AccountKey, int | None]:
    """Return the accounts changed after version `since`, each with its version, or None if it was removed."""
    query = select(accounts.c.person, accounts.c.server, accounts.c.version, has_credential())
    rows = await connection.execute(query.where(accounts.c.version > since))
    return {AccountKey(person, server): version if filled else None for person, server, version, filled in rows}


async def select_accounts(connection: AsyncConnection) -> list[AccountKey]:
    """Return the accounts that people have connected at upstream servers."""
    versions = await changed_accounts(connection, 0)
    return sorted(account_key for account_key, version in versions.items() if version and all(account_key))


def _encrypt_row(key: DataKey, account_key: AccountKey, content: Object | None) -> Object:
    return {"sealed": Sealer(lambda: key.material).seal(content, encode(account_key)), "key_id": key.id}


def _decrypt_row(row: Row[Any], keys: list[DataKey]) -> Object | None:
    key = next((key for key in keys if key.id == row.key_id), None)
    associated_data = encode(AccountKey(row.person, row.server))
    content: Object | None = key and Sealer(lambda: key.material).unseal(row.sealed, associated_data)
    return content
