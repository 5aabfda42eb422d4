import asyncio

import pytest
from sqlalchemy import text

from tidegate.auth.identity import key_cache as keyring_module
from tidegate.auth.identity.key_cache import KeyCache
from tidegate.auth.identity.key_store import create_key, list_keys, revoke_key
from tidegate.config.auth.keys import KeyConfig
from tidegate.core.principal import Principal

pytestmark = pytest.mark.anyio


def keyring_of(database, *configured, on_revoked=lambda _: None):
    return KeyCache(database, configured, on_revoked)


async def new_token(database, user="ci"):
    key, secret = await create_key(database, user, ["bots"])
    return key.id, secret.encode()


@pytest.fixture
def reads(database, monkeypatch):
    """One entry for each read of the database. While the clock is paused, polling causes none."""
    seen, read = [], database.read
    monkeypatch.setattr(database, "read", lambda: seen.append("read") or read())
    return seen


async def test_a_stored_key_is_found_and_a_near_miss_is_not(database):
    key_id, token = await new_token(database)
    async with keyring_of(database) as keyring:
        assert keyring.find(token) == Principal("ci", key_id, frozenset({"bots"}))
        for wrong in (token[:-1], token + b" ", key_id.encode(), b"", b"tg_\xff"):
            assert keyring.find(wrong) is None
            assert await keyring.find_fresh(wrong) is None


async def test_each_configured_key_has_its_own_lasting_client_id(database):
    one, two = KeyConfig("first-secret", "ci", frozenset({"bots"})), KeyConfig("sécond", "ci")
    async with keyring_of(database, one, two) as keyring, keyring_of(database, two, one) as later:
        first, second = keyring.find(b"first-secret"), keyring.find("sécond".encode())
        assert (first.user, first.groups) == ("ci", {"bots"})
        assert first.client != second.client
        assert "first-secret" not in repr(first)
        assert later.find(b"first-secret") == first


async def test_a_key_made_a_moment_ago_works_at_once(database, elsewhere, clock):
    async with keyring_of(database) as keyring, clock.paused():
        for _ in range(3):
            key_id, token = await new_token(elsewhere)
            assert keyring.find(token) is None
            assert (await keyring.find_fresh(token)).client == key_id
            await clock.advance_async(keyring_module.MIN_RELOAD_INTERVAL * 2)


async def test_a_principal_stays_the_same_when_other_keys_change(database):
    _, token = await new_token(database)
    async with keyring_of(database) as keyring:
        principal = keyring.find(token)
        _, other = await new_token(database)
        assert await keyring.find_fresh(other)
        assert keyring.find(token) == principal


async def test_a_flood_of_wrong_keys_shares_one_read(database, reads, clock):
    async with keyring_of(database) as keyring, clock.paused():
        reads.clear()
        found = await asyncio.gather(*(keyring.find_fresh(b"tg_%d" % n) for n in range(500)))
        assert found == [None] * 500
        assert len(reads) == 1


async def test_wrong_keys_in_a_row_are_read_for_at_a_bounded_rate(database, reads):
    clock = asyncio.get_running_loop().time
    async with keyring_of(database) as keyring:
        reads.clear()
        start = clock()
        for _ in range(5):
            await keyring.find_fresh(b"tg_wrong")
        assert len(reads) <= 2 + (clock() - start) / keyring_module.MIN_RELOAD_INTERVAL


async def test_a_token_of_another_kind_causes_no_read(database, reads, clock):
    async with keyring_of(database) as keyring, clock.paused():
        reads.clear()
        assert await keyring.find_fresh(b"something-else") is None
        assert reads == []


async def test_a_caller_that_gives_up_does_not_strand_the_others(database, elsewhere):
    async with keyring_of(database) as keyring:
        key_id, token = await new_token(elsewhere)
        leaver, stayer = (asyncio.create_task(keyring.find_fresh(token)) for _ in range(2))
        await asyncio.sleep(0)
        leaver.cancel()
        assert (await stayer).client == key_id


async def test_closing_answers_those_who_wait(database):
    async with keyring_of(database) as keyring:
        await keyring.find_fresh(b"tg_wrong")
        waiting = asyncio.create_task(keyring.find_fresh(b"tg_wrong"))
        await asyncio.sleep(0)
    assert await waiting is None
    assert await keyring.find_fresh(b"tg_wrong") is None


async def test_a_revocation_elsewhere_arrives_unasked(database, elsewhere):
    key_id, token = await new_token(database)
    _, kept = await new_token(database)
    revoked = asyncio.Queue()
    async with keyring_of(database, on_revoked=revoked.put_nowait) as keyring:
        principal = keyring.find(token)
        await revoke_key(elsewhere, key_id)
        assert await revoked.get() == principal
        assert await keyring.find_fresh(token) is None
        assert keyring.find(kept)
        assert revoked.empty()


async def test_a_revoked_key_is_not_saved_by_a_copy_in_the_config(database):
    key_id, token = await new_token(database)
    await revoke_key(database, key_id)
    async with keyring_of(database, KeyConfig(token.decode(), "ci")) as keyring:
        assert keyring.find(token) is None


async def test_a_failing_callback_does_not_hide_other_revocations(database, clock):
    told = []

    def fail(principal):
        told.append(principal.client)
        raise RuntimeError

    ids = [(await new_token(database))[0] for _ in range(2)]
    async with keyring_of(database, on_revoked=fail) as keyring, clock.paused():
        for key_id in ids:
            await revoke_key(database, key_id)
        await keyring.find_fresh(b"tg_wrong")
    assert sorted(told) == sorted(ids)


async def test_a_database_error_is_logged_once_and_outlived(database, elsewhere, caplog):
    async def rename(old, new):
        async with elsewhere.write() as connection:
            await connection.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))

    key_id, token = await new_token(database)
    revoked = asyncio.Queue()
    async with keyring_of(database, on_revoked=revoked.put_nowait) as keyring:
        await rename("api_keys", "missing")
        for _ in range(3):
            assert (await keyring.find_fresh(token)).client == key_id
        assert caplog.text.count("Keys stay as they were") == 1
        await rename("missing", "api_keys")
        await revoke_key(elsewhere, key_id)
        assert (await revoked.get()).client == key_id


async def test_a_first_run_makes_one_owner_key_that_works_at_once(database):
    async with keyring_of(database) as keyring:
        secret = await keyring.create_owner_key()
        assert keyring.find(secret.encode()).user == "owner"
        assert await keyring.create_owner_key() is None


async def test_only_one_of_two_racing_gateways_makes_the_owner_key(database, elsewhere):
    async with keyring_of(database) as one, keyring_of(elsewhere) as two:
        secrets = await asyncio.gather(one.create_owner_key(), two.create_owner_key())
    assert secrets.count(None) == 1
    assert [key.user for key in await list_keys(database)] == ["owner"]


async def test_no_owner_key_is_made_beside_configured_keys(database):
    async with keyring_of(database, KeyConfig("a-secret", "ci")) as keyring:
        assert await keyring.create_owner_key() is None
    assert await list_keys(database) == []


async def test_revoking_every_key_does_not_bring_a_new_owner_key(database):
    key_id, _ = await new_token(database)
    await revoke_key(database, key_id)
    async with keyring_of(database) as keyring:
        assert await keyring.create_owner_key() is None
