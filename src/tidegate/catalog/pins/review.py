"""What waits for a person among the pins, and their answer to it."""

import difflib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.catalog.pins.handles import Handles
from tidegate.catalog.pins.sighting import Sighted, sighted
from tidegate.config.model import ServerConfig
from tidegate.core.outline import outline
from tidegate.core.text import revealed
from tidegate.scan import Finding
from tidegate.store import pins as stored
from tidegate.store.database import Database
from tidegate.store.pins import Pinned, Record

_LONGEST_DIFF = 5_000

Unreviewed = dict[tuple[str, str, str], str | None]
"""By kind, name and digest: the digest that is accepted under that name, which may be its own."""


class Review(NamedTuple):
    server: str
    kind: str
    name: str
    state: str
    """`changed`, `new` or `flagged`."""
    digest: str
    findings: list[Finding]
    before: Any
    after: Any

    @property
    def id(self) -> str:
        # Long enough that a server cannot make two definitions that share it.
        return self.digest.removeprefix("sha256:")[:32]

    def __str__(self) -> str:
        marker = {"tools": "", "prompts": "prompt:"}.get(self.kind, "server:")
        return f"{self.server}__{marker}{self.name}"

    def diff(self) -> list[str]:
        old, new = (outline(one) if one else [] for one in (self.before, self.after))
        if len(old) + len(new) > _LONGEST_DIFF:  # Comparing them is quadratic.
            return [f"-{line}" for line in old] + [f"+{line}" for line in new]
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
        return [line for line in lines if not line.startswith("@@")]


async def select_reviews(
    connection: AsyncConnection, served: Mapping[str, ServerConfig] | None
) -> list[Review]:
    everything, handles = await stored.select_pinned(connection), Handles()
    names = everything.keys() if served is None else served.keys()
    for server, pinned in everything.items():
        handles.learn(server, pinned)
    reviews = []
    for server in sorted(everything.keys() & names):
        config = served[server] if served else None
        asked = unreviewed(everything[server], config)
        findings_of = partial(handles.findings_of, server, names)
        reviews += await reviews_among(connection, server, config, asked, findings_of)
    return reviews


async def reviews_among(
    connection: AsyncConnection,
    server: str,
    config: ServerConfig | None,
    asked: Unreviewed,
    findings_of: Callable[[Sighted], frozenset[Finding]],
) -> list[Review]:
    digests = {digest for key, old in asked.items() for digest in (key[2], old) if digest}
    bodies, reviews = await stored.select_bodies(connection, server, digests), []
    for (kind, name, digest), old in asked.items():
        if digest not in bodies:  # It has changed again this very moment.
            continue
        findings = sorted(findings_of(one := sighted(kind, bodies[digest])))
        if (old != digest or findings) and not is_locked(config, kind, one):
            state = "flagged" if old == digest else "changed" if old else "new"
            before = bodies.get(old) if old and state == "changed" else None
            reviews.append(
                Review(server, kind, name, state, digest, findings, before, bodies[digest])
            )
    return reviews


async def settle(
    database: Database,
    reviews: Sequence[Review],
    record: Callable[..., Awaitable[None]],
    *,
    accepts: bool,
) -> None:
    """Only the very definitions that were shown: what a server has sent since goes on waiting."""
    action = "pins.accept" if accepts else "pins.dismiss"
    for one in reviews:
        await record(action, name=revealed(str(one))[:300], digest=one.digest)
    async with database.write(is_urgent=True) as connection:
        await _put_answer(connection, reviews, accepts)


async def _put_answer(
    connection: AsyncConnection, reviews: Sequence[Review], accepts: bool
) -> None:
    by_server: dict[str, set[str]] = {}
    for review in reviews:
        by_server.setdefault(review.server, set()).add(review.digest)
    for server, digests in by_server.items():
        pinned = (await stored.select_pinned(connection, servers=[server]))[server]
        changes = {}
        for view, (accepted, waiting) in pinned.records.items():
            settled = {name: one for name, one in waiting.items() if one in digests}
            rest = {name: one for name, one in waiting.items() if name not in settled}
            changes[view] = Record({**accepted, **settled} if accepts else accepted, rest)
        await stored.put_records(connection, server, pinned, changes, {})
        if accepts:
            await stored.mark_reviewed(connection, server, digests)


def is_locked(server: ServerConfig | None, kind: str, one: Sighted) -> bool:
    lock = (server and server.locked) or {}
    return one.is_in(lock.get(kind, {}).get(one.name or "", ()))


def unreviewed(pinned: Pinned, server: ServerConfig | None) -> Unreviewed:
    found: Unreviewed = {}
    for view, (accepted, waiting) in pinned.records.items():
        for name, digest in accepted.items():
            if digest not in pinned.reviewed:
                found.setdefault((view.kind, name, digest), digest)
        found |= {(view.kind, name, one): accepted.get(name) for name, one in waiting.items()}
    if lock := server and server.locked:
        return {k: old for k, old in found.items() if k[2] not in lock.get(k[0], {}).get(k[1], ())}
    return found
