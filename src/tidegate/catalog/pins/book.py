"""Every server's pins in memory, kept in step with the database."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.catalog.pins.handles import Handles
from tidegate.catalog.pins.review import Review, Unreviewed, is_locked, reviews_among, unreviewed
from tidegate.catalog.pins.rules import (
    Listing,
    Terms,
    as_pinned,
    listing_of,
    namesakes,
    record_after,
    unlike_view,
)
from tidegate.catalog.pins.sighting import PINNED_KINDS, Sighting, sight
from tidegate.config.model import Config, ServerConfig
from tidegate.store import pins as stored
from tidegate.store.database import Database
from tidegate.store.pins import NOTHING_PINNED, Pinned, Record, View

Tell = Callable[[View, str, str, str], None]
"""Takes a definition's name, what is the matter with it, and its digest."""
_ReadBodies = Callable[[str, Collection[str]], Awaitable[dict[str, Any]]]

_AT_ONCE = 60


@dataclass(eq=False)
class _Unwritten:
    server: ServerConfig
    sighting: Sighting
    before: Record | None = None
    after: Record | None = None


class PinBook:
    def __init__(self, config: Config, database: Database) -> None:
        self.config = config
        self.on_changed: Callable[[str | None, bool], None] = lambda altered, has_new_tools: None
        self._database = database
        self.tell: Tell = lambda view, name, state, digest: None
        self._pinned: dict[str, Pinned] = {}
        self._handles = Handles()
        self._writing = asyncio.Lock()
        self._unwritten: list[_Unwritten] = []

    async def read(self, connection: AsyncConnection, since: int) -> None:
        for server, pinned in (await stored.select_pinned(connection, since=since)).items():
            self._adopt(server, pinned)

    async def take(self, server: ServerConfig, sighting: Sighting) -> None:
        """Pin what is new, and note what has changed. Until then, none of it is served."""
        view = sighting.view
        if view.kind not in PINNED_KINDS:
            return
        if view.kind == "tools":
            self._handles.learn_own(server.name, (one.name for one in sighting.entries if one.name))
        await self._compare(server, sighting, self._of(view), self._bodies)
        if record_after(sighting, self._of(view), self._terms(server)) != self._record(view):
            await self._write(_Unwritten(server, sighting))

    async def _compare(
        self, server: ServerConfig, sighting: Sighting, pinned: Pinned, read: _ReadBodies
    ) -> None:
        """Fetch what is stored under the list's names, and undo what was only reordered."""
        names = namesakes(sighting, pinned)
        wanted = {digest for digests in names.values() for digest in digests}
        firsts = {one.name: one.digest for one in reversed(sighting.entries)}
        if missing := wanted.difference(sighting.former, firsts.values()):
            bodies = await read(server.name, missing)
            found = await asyncio.to_thread(sight, sighting.view, [*bodies.values()])
            sighting.former |= dict(zip(bodies, found.entries, strict=True))
        if sighting.former:
            sighting.entries = as_pinned(sighting, names, self._terms(server))

    async def _bodies(self, server: str, digests: Collection[str]) -> dict[str, Any]:
        async with self._database.read() as connection:
            return await stored.select_bodies(connection, server, digests)

    def unlike_view(self, server: ServerConfig, sighting: Sighting) -> View | None:
        return unlike_view(sighting, self._of(sighting.view), self._terms(server))

    def listing(self, server: ServerConfig, sighting: Sighting) -> Listing:
        return listing_of(sighting, self._of(sighting.view), self._terms(server))

    def unsettled(self, server: ServerConfig, sightings: Iterable[Sighting]) -> Unreviewed:
        """What waits for a person, and what the scan flags in these lists."""
        terms = self._terms(server)
        flagged = {
            one.digest
            for list_ in sightings
            for one in list_.entries
            if terms.findings_of(one) and not is_locked(server, list_.view.kind, one)
        }
        pinned = self._pinned.get(server.name, NOTHING_PINNED)
        if not (flagged or any(record.waiting for record in pinned.records.values())):
            return {}
        found = unreviewed(pinned, server).items()
        return {key: old for key, old in found if old != key[2] or old in flagged}

    async def reviews(self, server: ServerConfig, asked: Unreviewed) -> list[Review]:
        async with self._database.read() as connection:
            findings_of = self._terms(server).findings_of
            return await reviews_among(connection, server.name, server, asked, findings_of)

    async def _write(self, own: _Unwritten) -> None:
        """With others that are waiting, as hundreds are at a first start."""
        self._unwritten.append(own)
        try:
            async with self._writing:
                if own in self._unwritten:
                    await self._write_together(self._unwritten[:_AT_ONCE])
        finally:
            if own in self._unwritten:
                self._unwritten.remove(own)

    async def _write_together(self, group: list[_Unwritten]) -> None:
        names = {one.server.name for one in group}
        async with self._database.write() as connection:
            # Another process may have been here first.
            found = await stored.select_pinned(connection, servers=names)
            for name in names:
                theirs = [one for one in group if one.server.name == name]
                found[name] = await self._put(connection, found.get(name, NOTHING_PINNED), theirs)
        self._unwritten = [one for one in self._unwritten if one not in group]
        for name in names:
            self._adopt(name, found[name])
        for one in group:
            assert one.after
            self._tell_news(one.sighting, one.before, one.after, self._terms(one.server))

    async def _put(
        self, connection: AsyncConnection, stored_now: Pinned, of_one_server: list[_Unwritten]
    ) -> Pinned:
        pinned, changes, bodies = stored_now, {}, dict[str, object]()

        async def read(server: str, digests: Collection[str]) -> dict[str, Any]:
            unwritten = {digest: bodies[digest] for digest in digests if digest in bodies}
            return await stored.select_bodies(connection, server, digests) | unwritten

        for one in of_one_server:
            view = one.sighting.view
            # Another instance of the server may have been pinned since, with its own order.
            await self._compare(one.server, one.sighting, pinned, read)
            one.before = pinned.records.get(view)
            one.after = record_after(one.sighting, pinned, self._terms(one.server))
            if one.after != one.before:
                changes[view] = one.after
                bodies |= {entry.digest: entry.raw for entry in one.sighting.entries}
                pinned = pinned._replace(records={**pinned.records, view: one.after})
        if not changes:
            return stored_now
        return await stored.put_records(connection, view.server, stored_now, changes, bodies)

    def _tell_news(
        self, sighting: Sighting, before: Record | None, after: Record, terms: Terms
    ) -> None:
        for one in sighting.entries:
            if not one.name or (before and any(p.get(one.name) == one.digest for p in before)):
                continue
            if one.name in after.accepted and after.waiting.get(one.name) == one.digest:
                self.tell(sighting.view, one.name, "changed", one.digest)
            elif terms.findings_of(one):
                self.tell(sighting.view, one.name, "flagged", one.digest)
            elif before and after.accepted.get(one.name) != before.accepted.get(one.name, ""):
                self.tell(sighting.view, one.name, "new", one.digest)

    def _adopt(self, server: str, pinned: Pinned) -> None:
        before = self._pinned.get(server, NOTHING_PINNED)
        if pinned.version > before.version:
            self._pinned[server] = pinned
            # A view that is new bears on no list that is being served.
            is_altered = before.reviewed != pinned.reviewed or any(
                pinned.records.get(view) != record for view, record in before.records.items()
            )
            self.on_changed(server if is_altered else None, self._handles.learn(server, pinned))

    def _of(self, view: View) -> Pinned:
        return self._pinned.get(view.server, NOTHING_PINNED)

    def _record(self, view: View) -> Record | None:
        return self._of(view).records.get(view)

    def _terms(self, server: ServerConfig) -> Terms:
        findings_of = partial(self._handles.findings_of, server.name, self.config.servers)
        return Terms(server, self.config.guard.mode, findings_of)
