"""Conversations are bounded in the database and in memory, and are the same in every process."""

from contextlib import AsyncExitStack

import pytest

from tidegate.core.call import ReadLabels
from tidegate.core.conversation import Conversation
from tidegate.core.labels import DataLabel
from tidegate.core.principal import Principal
from tidegate.security.guards.flow.typed import typed_destinations
from tidegate.security.taint import conversation_cache, conversations, forgotten
from tidegate.security.taint.store import TaintKey
from tidegate.security.taint.tracker import TaintTracker
from tidegate.store import tables
from tidegate.store.backends import open_database
from tidegate.store.secret import Secret
from tidegate.store.sync import CacheSync

pytestmark = pytest.mark.anyio
HOST = Principal("bot", "bot")
INBOX = ReadLabels("desk", "inbox", frozenset({DataLabel.UNTRUSTED, DataLabel.SECRET}))


@pytest.fixture
async def processes(place, monkeypatch):
    """Two trackers and their database. The second has another secret, and loads changes only when it is asked."""
    monkeypatch.setattr(conversations, "MAX_CONVERSATIONS", 4)
    monkeypatch.setattr(conversation_cache, "MAX_CHANGES", 3)
    monkeypatch.setattr(conversation_cache, "MAX_CACHED", 5)
    async with AsyncExitStack() as stack:
        trackers = []
        for secret in ("one", "two"):
            database = await stack.enter_async_context(open_database(place))
            await stack.enter_async_context(database.change_signal.subscribe(lambda: "key", lambda: None))
            trackers.append(TaintTracker(database, cache_sync := CacheSync(database), Secret(secret)))
            await stack.enter_async_context(cache_sync.polling([trackers[-1].load_changes], lambda: None))
        yield *trackers, database


async def labels_of(tracker, name, *typed):
    await tracker.open(HOST, conversation := Conversation(name, typed), typed_destinations)
    return tracker.get(HOST, conversation).labels


async def test_a_forgotten_conversation_stays_tainted_and_new_ones_are_clean(processes):
    one, two, database = processes
    assert not await labels_of(two, "0")
    assert not await labels_of(one, "only typed", "bob@far.example")
    for name in "0123456789":
        await one.taint(HOST, Conversation(name), INBOX, "", has_run=False)
    assert not await labels_of(one, "new", "Hello")
    assert await labels_of(one, "1", "Back again") == INBOX.labels
    for tracker in (two, one):
        assert {await labels_of(tracker, name) for name in "0123456789"} == {INBOX.labels}
        assert not await labels_of(tracker, "only typed")
        assert len(tracker._conversations._live) == 5
    async with database.read() as connection:
        assert len((await connection.execute(tables.conversations.select())).all()) == 4

    assert await labels_of(two, "0") and await labels_of(two, "9")
    async with database.write(is_urgent=True) as connection:
        await conversations.clear_with_conversations(connection, TaintKey.for_principal(HOST))
    assert not await labels_of(two, "0") | await labels_of(two, "9")


async def test_a_conversation_that_is_in_memory_follows_another_process(processes):
    one, two, _ = processes
    await one.taint(HOST, Conversation("first"), INBOX, "", has_run=False)
    assert not await labels_of(two, "a")
    await one.taint(HOST, Conversation("a"), INBOX, "", has_run=False)
    assert await labels_of(two, "a") == INBOX.labels


def test_the_filter_keeps_its_format_and_errs_as_rarely_as_the_manual_says():
    shard, mask = forgotten.place_of("abc")
    assert (shard, mask.bit_count(), mask.bit_length()) == (0xBA78 % 4096, 10, 0x61A3 + 1)
    bits = 0
    for number in range(10_000_000 // forgotten.SHARDS):
        bits |= forgotten.place_of(f"old {number}")[1]
    masks = (forgotten.place_of(f"new {number}")[1] for number in range(10_000))
    assert 0 < sum(bits & mask == mask for mask in masks) < 30
