"""What the first release stored opens in every later one. Never write its files anew."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.gateway import Gateway
from tidegate.auth.identity.vault import AccountKey, Vault
from tidegate.config.lock import read_lock
from tidegate.config.storage_location import StorageLocation
from tidegate.security.approvals.store import ApprovalStore
from tidegate.store.backends import open_database
from tidegate.store.secret import Secret

FILES = Path(__file__).with_name("first_release")
SECRET = "the-secret-that-the-replicas-share-0123456789"
HELD_CALL = SimpleNamespace(id="30de99fa04b4")


@pytest.mark.anyio
async def test_its_backup_is_restored_with_its_audit_and_what_it_sealed(tmp_path):
    gateway = Gateway(tmp_path, {}, database=None, env={"TIDEGATE_SECRET": SECRET})
    (file := tmp_path / "backup").write_bytes(gzip.compress((FILES / "backup.jsonl").read_bytes()))
    assert "Restored 39 rows" in gateway.cli("db", "restore", file).stderr
    assert "verifies: 8 records" in gateway.cli("audit", "verify").stdout
    async with open_database(StorageLocation(gateway.data)) as database:
        account = await Vault(database, Secret(SECRET)).get(AccountKey("carol", "mail"))
        request = await ApprovalStore(database, Secret(SECRET)).load_request(HELD_CALL)
    assert account == {"access_token": "sealed"} and "sealed" in str(request)


def test_its_export_verifies_against_its_checkpoint(tmp_path):
    key = json.loads((checkpoints := FILES / "checkpoints.jsonl").read_text())["key"]
    options = "--checkpoints", checkpoints, "--key", key
    said = Gateway(tmp_path, {}).cli("audit", "verify", FILES / "audit.jsonl", *options)
    assert "verifies: 8 records, 1 to 8, signed up to 8" in said.stdout


def test_its_lock_is_read():
    digest = "sha256:c5a17c6aa59e32180c1596e86ff9b3d9f36dc81cfc1767f6c5b5d72148660218"
    assert read_lock(FILES / "tidegate.lock")["desk"].digests["tools"]["edit"] == {digest}
