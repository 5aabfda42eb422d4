"""The API keys of connected clients.

Each client has its own, so that rules and the audit can tell clients apart, and one can be revoked alone.
"""

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.keys import create_key, revoke_key
from tidegate.admin.client_setup.records import SetupRecord, SetupStore
from tidegate.auth.identity.key_store import KeyRecord, key_digest, list_keys
from tidegate.config.app_rules import AppRules
from tidegate.core.principal import OWNER
from tidegate.security.allowances.store import move_projects
from tidegate.security.taint.store import TaintKey, inherit_taints
from tidegate.store.database import Database
from tidegate.store.tables import taints


async def find_active_key(database: Database, store: SetupStore, client: str) -> KeyRecord | None:
    """Return the record of the key in the client's key file, unless that key is missing or revoked."""
    digest = key_digest((store.load_key(client) or "").encode())
    keys = await list_keys(database)
    return next((key for key in keys if key.digest == digest and not key.revoked_at), None)


async def issue_client_key(admin: AdminContext, store: SetupStore, client: str) -> KeyRecord:
    """Create and save a key. It inherits the projects and the taint of the client's earlier keys.

    Their conversations may continue.
    """
    previous = [key for key in await list_keys(admin.database) if key.name == client]
    previous_ids, revoked_ids = [key.id for key in previous], [key.id for key in previous if key.revoked_at]
    key, secret = await create_key(admin, OWNER, (), client)
    async with admin.database.write(is_urgent=True) as transaction:
        await inherit_taints(transaction, TaintKey.for_principal(key.principal), taints.c.client.in_(previous_ids))
        await move_projects(transaction, OWNER, revoked_ids, key.id)
    setup = store.load_setup(client) or SetupRecord(moved=[])
    if setup.key_id:
        store.save_rules(setup.key_id, AppRules())
    setup.key_id = key.id
    store.save_setup(client, setup)
    store.save_key(client, secret)
    return key


async def revoke_client_key(admin: AdminContext, store: SetupStore, client: str) -> KeyRecord | None:
    """Revoke the client's key, even if its file is lost. Returns None if it has no active key."""
    setup, key = store.load_setup(client), await find_active_key(admin.database, store, client)
    ids = key and key.id, setup and setup.key_id
    for stored in await list_keys(admin.database):
        if stored.id in ids and not stored.revoked_at:
            return await revoke_key(admin, stored.id)
    return None
