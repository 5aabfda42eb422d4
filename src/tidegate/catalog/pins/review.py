"""Reviews of pins: the changed, new and flagged definitions that wait for a person, and that person's decision."""

import difflib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.catalog.pins import queries
from tidegate.catalog.pins.observed import ObservedDefinition, ToolMentionIndex, observe_definition
from tidegate.catalog.pins.queries import PinState, ServerPins
from tidegate.config.servers import ServerConfig
from tidegate.core.text import escape_invisible
from tidegate.core.value_display import diff_lines
from tidegate.security.scan import ScanFinding
from tidegate.store.database import Database

_MAX_DIFF_LINES = 5_000

PendingReviews = dict[tuple[str, str, str], str | None]
"""Maps (kind, name, digest) to the digest that is accepted under that name, which may be the same one or None."""


class PinReview(NamedTuple):
    """One definition that waits for a person, with the accepted one as `before` if it is a change."""

    server: str
    kind: str
    name: str
    state: str
    """`changed`, `new` or `flagged`."""
    digest: str
    findings: list[ScanFinding]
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
        """Return the lines of a diff from the accepted definition to this one."""
        old, new = (diff_lines(definition) if definition else [] for definition in (self.before, self.after))
        if len(old) + len(new) > _MAX_DIFF_LINES:  # Comparing them is quadratic.
            return [f"-{line}" for line in old] + [f"+{line}" for line in new]
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
        return [line for line in lines if not line.startswith("@@")]


async def select_reviews(connection: AsyncConnection, served: Mapping[str, ServerConfig] | None) -> list[PinReview]:
    """Load every pending review of the `served` servers, or of all pinned servers if that is None."""
    all_pins, mentions = await queries.select_pins(connection), ToolMentionIndex()
    names = all_pins.keys() if served is None else served.keys()
    for server, pinned in all_pins.items():
        mentions.add_pins(server, pinned)
    reviews = []
    for server in sorted(all_pins.keys() & names):
        config = served[server] if served else None
        pending = find_unreviewed(all_pins[server], config)
        findings_of = partial(mentions.findings_of, server, names)
        reviews += await build_reviews(connection, server, config, pending, findings_of)
    return reviews


async def build_reviews(
    connection: AsyncConnection,
    server: str,
    config: ServerConfig | None,
    pending: PendingReviews,
    findings_of: Callable[[ObservedDefinition], frozenset[ScanFinding]],
) -> list[PinReview]:
    """Load the definitions of `pending`, and return a review for each unlocked one that is changed, new or flagged."""
    digests = {digest for key, old in pending.items() for digest in (key[2], old) if digest}
    bodies, reviews = await queries.select_bodies(connection, server, digests), []
    for (kind, name, digest), old in pending.items():
        if digest not in bodies:  # The server has just changed it again.
            continue
        findings = sorted(findings_of(definition := observe_definition(kind, bodies[digest])))
        if (old != digest or findings) and not is_locked(config, kind, definition):
            state = "flagged" if old == digest else "changed" if old else "new"
            before = bodies.get(old) if old and state == "changed" else None
            reviews.append(PinReview(server, kind, name, state, digest, findings, before, bodies[digest]))
    return reviews


async def resolve_reviews(
    database: Database, reviews: Sequence[PinReview], audit: Callable[..., Awaitable[None]], *, accept: bool
) -> None:
    """Audit the decision, and then accept or dismiss the reviews.

    It applies only to the definitions that were shown. Anything that the server has sent since goes on waiting.
    """
    action = "pins.accept" if accept else "pins.dismiss"
    for review in reviews:
        await audit(action, name=escape_invisible(str(review))[:300], digest=review.digest)
    async with database.write(is_urgent=True) as connection:
        await _store_decision(connection, reviews, accept)


async def _store_decision(connection: AsyncConnection, reviews: Sequence[PinReview], accept: bool) -> None:
    by_server: dict[str, set[str]] = {}
    for review in reviews:
        by_server.setdefault(review.server, set()).add(review.digest)
    for server, digests in by_server.items():
        pinned = (await queries.select_pins(connection, servers=[server]))[server]
        changes = {}
        for pin_key, (accepted, waiting) in pinned.states.items():
            resolved = {name: digest for name, digest in waiting.items() if digest in digests}
            rest = {name: digest for name, digest in waiting.items() if name not in resolved}
            changes[pin_key] = PinState({**accepted, **resolved} if accept else accepted, rest)
        await queries.put_states(connection, server, pinned, changes, {})
        if accept:
            await queries.mark_reviewed(connection, server, digests)


def is_locked(server: ServerConfig | None, kind: str, definition: ObservedDefinition) -> bool:
    lock = (server and server.locked) or {}
    return definition.is_locked_by(lock.get(kind, {}).get(definition.name or "", ()))


def find_unreviewed(pinned: ServerPins, server: ServerConfig | None) -> PendingReviews:
    """Return every definition that waits or was accepted without a person, unless the lock file has its digest."""
    found: PendingReviews = {}
    for pin_key, (accepted, waiting) in pinned.states.items():
        for name, digest in accepted.items():
            if digest not in pinned.reviewed:
                found.setdefault((pin_key.kind, name, digest), digest)
        found |= {(pin_key.kind, name, waiting_digest): accepted.get(name) for name, waiting_digest in waiting.items()}
    if lock := server and server.locked:
        return {k: old for k, old in found.items() if k[2] not in lock.get(k[0], {}).get(k[1], ())}
    return found
