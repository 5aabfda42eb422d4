"""The stored state of hosts' conversations: what each has read, and digests of what its user typed."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.core.call import ReadLabels
from tidegate.security.taint.forgotten import forget, forgotten_labels
from tidegate.security.taint.store import CLEAN, Taint, TaintKey, TaintSource, clear_taint
from tidegate.store.sync import next_version
from tidegate.store.tables import conversations, forgotten_conversations

MAX_CONVERSATIONS = 10_000
"""Rows of one host. Beyond these, the one that changed longest ago is forgotten."""
MAX_TYPED = 1_000
"""Digests of one conversation. Beyond these, the oldest are dropped."""

_FORGOTTEN_SOURCE = "tidegate", "conversation:forgotten"


class ConversationKey(NamedTuple):
    host: TaintKey
    id: str


class StoredConversation(NamedTuple):
    taint: Taint = CLEAN
    """What it has read by its own requests."""
    typed: str = ""
    """Digests of equal length with spaces between them, the oldest first."""


async def select_conversation(connection: AsyncConnection, key: ConversationKey) -> StoredConversation:
    """Return a conversation's state. One that has been forgotten counts as having read all that it may have."""
    query = select(conversations).where(*_where_key(key))
    if row := (await connection.execute(query)).first():
        return _from_row(row)
    # In this order, since a row goes in the same transaction in which the filter gets its id.
    labels = await forgotten_labels(connection, *key)
    return StoredConversation(Taint([TaintSource(*_FORGOTTEN_SOURCE, labels, clock.time(), "")]) if labels else CLEAN)


async def select_conversations(
    connection: AsyncConnection, *where: ColumnElement[bool], limit: int
) -> dict[ConversationKey, StoredConversation]:
    """Return the matching conversations that have changed last, the latest first."""
    query = select(conversations).where(*where).order_by(conversations.c.version.desc()).limit(limit)
    rows = await connection.execute(query)
    return {ConversationKey(TaintKey(row.person, row.client), row.id): _from_row(row) for row in rows}


async def select_tainted(connection: AsyncConnection, host: TaintKey, limit: int) -> dict[str, Taint]:
    """Return the taints of a host's conversations that have changed last, by their ids."""
    found = await select_conversations(
        connection, *host.selects(conversations), conversations.c.is_tainted, limit=limit
    )
    return {key.id: stored.taint for key, stored in found.items()}


async def count_tainted(connection: AsyncConnection) -> dict[TaintKey, int]:
    """Count each host's tainted conversations. A host that has only forgotten ones is there with 0."""
    filters = select(forgotten_conversations.c.person, forgotten_conversations.c.client).distinct()
    counts = dict.fromkeys(starmap(TaintKey, await connection.execute(filters)), 0)
    host = conversations.c.person, conversations.c.client
    rows = await connection.execute(select(*host, func.count()).where(conversations.c.is_tainted).group_by(*host))
    return counts | {TaintKey(person, client): count for person, client, count in rows}


async def add_conversation_taint(
    connection: AsyncConnection, key: ConversationKey, read_labels: ReadLabels, call_id: str
) -> None:
    stored = await select_conversation(connection, key)
    if not stored.taint.covers(read_labels):
        taint = stored.taint.with_source(read_labels, call_id, clock.time())
        await _put(connection, key, stored._replace(taint=taint))


async def add_typed(connection: AsyncConnection, key: ConversationKey, digests: Sequence[str]) -> None:
    stored = await select_conversation(connection, key)
    added = set(digests)
    kept = [*(digest for digest in stored.typed.split() if digest not in added), *digests][-MAX_TYPED:]
    await _put(connection, key, stored._replace(typed=" ".join(kept)))


async def clear_conversation(connection: AsyncConnection, key: ConversationKey) -> None:
    await _put(connection, key, (await select_conversation(connection, key))._replace(taint=CLEAN))


async def clear_with_conversations(connection: AsyncConnection, host: TaintKey) -> None:
    """Clear a principal's taint, and that of all its conversations. Caches see it by the principal's new version."""
    await clear_taint(connection, host)
    tainted = conversations.update().where(*host.selects(conversations), conversations.c.is_tainted)
    await connection.execute(tainted.values(marks=[], is_tainted=False))
    await connection.execute(forgotten_conversations.delete().where(*host.selects(forgotten_conversations)))


async def _put(connection: AsyncConnection, key: ConversationKey, stored: StoredConversation) -> None:
    marks, version = list(stored.taint.sources.values()), await next_version(connection)
    row = {"marks": marks, "is_tainted": bool(marks), "typed": stored.typed, "version": version}
    if not (await connection.execute(conversations.update().where(*_where_key(key)).values(row))).rowcount:
        await connection.execute(conversations.insert().values(id=key.id, **key.host._asdict(), **row))
        await _forget_oldest(connection, key.host)


async def _forget_oldest(connection: AsyncConnection, host: TaintKey) -> None:
    theirs = host.selects(conversations)
    if (excess := (await connection.scalar(select(func.count()).where(*theirs)) or 0) - MAX_CONVERSATIONS) <= 0:
        return
    oldest = select(conversations).where(*theirs).order_by(conversations.c.version).limit(excess)
    for row in (await connection.execute(oldest)).all():
        if labels := _from_row(row).taint.labels:
            await forget(connection, host, row.id, labels)
        await connection.execute(conversations.delete().where(*_where_key(ConversationKey(host, row.id))))


def _from_row(row: Row[Any]) -> StoredConversation:
    return StoredConversation(Taint(starmap(TaintSource, row.marks), row.version), row.typed)


def _where_key(key: ConversationKey) -> tuple[ColumnElement[bool], ...]:
    return *key.host.selects(conversations), conversations.c.id == key.id
