"""The records of pins, and the SQL for them and for the definitions that they refer to."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.wire.codec import Object, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH
from tidegate.store.sync import next_version
from tidegate.store.tables import definitions, pins

MAX_NAMES = 100_000
"""The most names that are ever pinned in one list of one server."""

_BATCH_SIZE = 500


class PinKey(NamedTuple):
    """Identifies one pinned list. A server may list different things for each account and each kind of client."""

    server: str
    kind: str
    """`tools`, `prompts` or `instructions`."""
    person: str
    """The person whose account it was listed for, or empty."""
    client: str
    """The era and the capabilities of the client that it was listed for."""


class PinState(NamedTuple):
    """The pins of one list: by name, the digest that is accepted and the digest that waits for review."""

    accepted: Mapping[str, str]
    waiting: Mapping[str, str]


class ServerPins(NamedTuple):
    """All the pins of one server, as of one version of the database."""

    states: Mapping[PinKey, PinState]
    reviewed: frozenset[str]
    """The digests that a person has accepted."""
    version: int


NO_PINS = ServerPins({}, frozenset(), 0)


async def select_pins(
    connection: AsyncConnection, *, servers: Collection[str] | None = None, since: int = -1
) -> dict[str, ServerPins]:
    """Load the pins of the given servers or, by default, of every server whose pins changed after version `since`."""
    changed = select(pins.c.server).where(pins.c.version > since)
    names = changed if servers is None else list(servers)
    rows = (await connection.execute(select(pins).where(pins.c.server.in_(names)))).all()
    query = select(definitions.c.server, definitions.c.digest)
    query = query.where(definitions.c.is_reviewed, definitions.c.server.in_(names))
    reviewed = (await connection.execute(query)).all() if rows else []
    by_server: dict[str, list[Any]] = {}
    for row in rows:
        by_server.setdefault(row.server, []).append(row)
    return {
        name: ServerPins(
            {PinKey(*row[:4]): PinState(row.accepted, row.waiting) for row in server_rows},
            frozenset(digest for server, digest in reviewed if server == name),
            max(row.version for row in server_rows),
        )
        for name, server_rows in by_server.items()
    }


async def put_states(
    connection: AsyncConnection, server: str, before: ServerPins, changes: Mapping[PinKey, PinState], bodies: Object
) -> ServerPins:
    """Write the changed states, and return the server's pins as they then are.

    A definition is stored while some state refers to it, and deleted afterwards. `bodies` has the new ones, by digest.
    """
    after = before._replace(states={**before.states, **changes}, version=await next_version(connection))
    new_rows = []
    for pin_key, pin_state in changes.items():
        values = pin_state._asdict() | {"version": after.version}
        if pin_key in before.states:
            same = (pins.c[name] == value for name, value in pin_key._asdict().items())
            await connection.execute(pins.update().where(*same).values(values))
        else:
            new_rows.append(values | pin_key._asdict())
    if new_rows:
        await connection.execute(pins.insert(), new_rows)
    old, new = _digests(before), _digests(after)
    if added := [{"digest": digest, "body": encode(bodies[digest]).decode()} for digest in new - old]:
        await connection.execute(definitions.insert().values(server=server, is_reviewed=False), added)
    if removed := [{"match": digest} for digest in old - new]:
        await connection.execute(definitions.delete().where(_matches_digest(server)), removed)
    return after._replace(reviewed=before.reviewed & new)


async def mark_reviewed(connection: AsyncConnection, server: str, digests: Collection[str]) -> None:
    update = definitions.update().where(_matches_digest(server)).values(is_reviewed=True)
    await connection.execute(update, [{"match": digest} for digest in digests])


async def select_bodies(connection: AsyncConnection, server: str, digests: Collection[str]) -> dict[str, Any]:
    """Load the stored definitions, by digest. A digest that is no longer stored is left out."""
    bodies, digest_list = {}, list(digests)
    query = select(definitions.c.digest, definitions.c.body).where(definitions.c.server == server)
    for start in range(0, len(digest_list), _BATCH_SIZE):
        batch_query = query.where(definitions.c.digest.in_(digest_list[start : start + _BATCH_SIZE]))
        for digest, body in await connection.execute(batch_query):
            bodies[digest] = decode(body.encode(), MAX_REPLY_DEPTH)
    return bodies


def _matches_digest(server: str) -> ColumnElement[bool]:
    return (definitions.c.server == server) & (definitions.c.digest == bindparam("match"))


def _digests(pinned: ServerPins) -> set[str]:
    return {digest for pin_state in pinned.states.values() for part in pin_state for digest in part.values()}
