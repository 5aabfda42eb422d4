"""A key for each client, so that each is told apart in rules and records, and revoked alone."""

from tidegate.approvals.taints import Holder, inherit
from tidegate.clients.records import Connection, Records
from tidegate.core.principal import OWNER
from tidegate.identity.keys import create_key, key_digest, list_keys, revoke_key
from tidegate.store.database import Database
from tidegate.store.keys import KeyRecord
from tidegate.store.tables import taints


async def working_key(database: Database, records: Records, client: str) -> KeyRecord | None:
    digest = key_digest((records.key(client) or "").encode())
    keys = await list_keys(database)
    return next((key for key in keys if key.digest == digest and not key.revoked_at), None)


async def give_key(database: Database, records: Records, client: str) -> KeyRecord:
    """The new key has the taint of the client's earlier ones, as its conversations may go on."""
    earlier = [key.id for key in await list_keys(database) if key.name == client]
    key, secret = await create_key(database, OWNER, name=client)
    async with database.write(is_urgent=True) as transaction:
        await inherit(transaction, Holder.of(key.principal), taints.c.client.in_(earlier))
    connection = records.connection(client) or Connection()
    connection.key_id = key.id
    records.save_connection(client, connection)
    records.save_key(client, secret)
    return key


async def take_key(database: Database, records: Records, client: str) -> KeyRecord | None:
    """Also one whose file has been lost."""
    connection, key = records.connection(client), await working_key(database, records, client)
    ids = key and key.id, connection and connection.key_id
    for stored in await list_keys(database):
        if stored.id in ids and not stored.revoked_at:
            return await revoke_key(database, stored.id)
    return None
