import hashlib
import re
from datetime import UTC, datetime

import pytest

from tidegate.auth.identity.key_store import create_key, list_keys, revoke_key
from tidegate.core.errors import UserError

pytestmark = pytest.mark.anyio


async def test_keys_are_listed_as_they_were_made(database):
    before = datetime.now(UTC)
    first, _ = await create_key(database, "ci", ["bots", "eng"], "nightly")
    second, _ = await create_key(database, "support", [], None)
    assert await list_keys(database) == [first, second]
    assert (first.user, first.groups, first.name) == ("ci", {"bots", "eng"}, "nightly")
    assert before <= first.created_at <= datetime.now(UTC)


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
async def test_only_the_digest_of_a_secret_is_stored(database, tmp_path):
    key, secret = await create_key(database, "ci")
    assert re.fullmatch(r"tg_[\w-]{43}", secret)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert hashlib.sha256(secret.encode()).hexdigest().encode() in stored
    assert secret[3:].encode() not in stored
    assert secret[3:] not in repr(key)


@pytest.mark.parametrize("handle", ["id", "name"])
async def test_a_revoked_key_stays_listed(database, handle):
    key, _ = await create_key(database, "ci", name="nightly")
    other, _ = await create_key(database, "ci", name="weekly")
    revoked = await revoke_key(database, getattr(key, handle))
    assert revoked.id == key.id
    assert revoked.revoked_at >= key.created_at
    assert await list_keys(database) == [revoked, other]


async def test_revoking_again_keeps_the_first_time(database):
    key, _ = await create_key(database, "ci")
    assert await revoke_key(database, key.id) == await revoke_key(database, key.id)


async def test_an_unknown_key_is_refused_without_repeating_it(database):
    _, secret = await create_key(database, "ci")
    with pytest.raises(UserError, match="tidegate keys list") as raised:
        await revoke_key(database, secret)
    assert secret not in str(raised.value)


async def test_a_name_is_ambiguous_only_among_keys_that_still_work(database):
    first, _ = await create_key(database, "ci", name="laptop")
    second, _ = await create_key(database, "support", name="laptop")
    with pytest.raises(UserError, match=f"{first.id}, {second.id}"):
        await revoke_key(database, "laptop")
    await revoke_key(database, second.id)
    assert (await revoke_key(database, "laptop")).id == first.id


async def test_an_id_wins_over_a_name_that_imitates_it(database):
    key, _ = await create_key(database, "ci")
    await create_key(database, "support", name=key.id)
    assert (await revoke_key(database, key.id)).user == "ci"


@pytest.mark.parametrize("label", ["", " ci", "a\nb", "\x1b[31m", "\udcff", "x" * 257])
async def test_a_label_that_cannot_be_shown_is_refused(database, label):
    with pytest.raises(UserError, match="user must be"):
        await create_key(database, label)
    with pytest.raises(UserError, match="group must be"):
        await create_key(database, "ci", [label])
    with pytest.raises(UserError, match="name must be"):
        await create_key(database, "ci", name=label)
    assert await list_keys(database) == []
