"""From what a server lists to the shelves that are served: scanned, pinned, repaired and named."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tidegate.catalog.kinds import Kind
from tidegate.catalog.labels import Labeller
from tidegate.catalog.pins.book import PinBook
from tidegate.catalog.pins.review import Unreviewed
from tidegate.catalog.pins.rules import Entry
from tidegate.catalog.pins.sighting import INSTRUCTIONS, Sighting, as_definition, sight
from tidegate.catalog.shelf import Shelf, Shelver
from tidegate.config.model import ServerConfig
from tidegate.core.call import Traits
from tidegate.core.text import shortened
from tidegate.outbound.filters import FilterChain, Outbound
from tidegate.store.pins import View
from tidegate.wire.revisions import Era

MAX_INSTRUCTIONS = 200_000
_LONGEST_SECRET = 10_000


class Stock:
    def __init__(
        self,
        server: ServerConfig,
        max_name: int,
        pins: PinBook,
        chain: FilterChain,
        person: str | None,
        ask_afresh: Callable[[Traits], Awaitable[None]],
    ) -> None:
        """`ask_afresh` has a new instance list everything, as for that kind of client."""
        self._ask_afresh = ask_afresh
        self._pins = pins
        self._chain = chain
        self._person = person
        self._latest: dict[str, Sighting] = {}
        self.configure(server, max_name)

    def configure(self, server: ServerConfig, max_name: int) -> None:
        self._server, self.labeller = server, Labeller(server)
        self._shelvers = {
            reads: Shelver(server, self.labeller, self._chain, max_name, reads)
            for reads in (False, True)
        }

    async def sight(self, kind: str, traits: Traits, raw: Sequence[Any]) -> Sighting:
        client = f"{traits.era.name.lower()} {traits.capabilities.decode()}"
        view = View(self._server.name, kind, self._person or "", client)
        latest = self._latest.get(kind)
        if not raw or (latest and latest.raw == raw):
            return Sighting(view, raw, latest.entries if raw and latest else ())
        self._latest[kind] = sighting = await asyncio.to_thread(sight, view, raw)
        return sighting

    async def take(self, sighting: Sighting, *, reads_headers: bool) -> Shelf:
        await self._pin(sighting)
        # A long list takes seconds to repair, in which calls must go on.
        listing, shelver = self._pins.listing(self._server, sighting), self._shelvers[reads_headers]
        await asyncio.to_thread(shelver.shelve, Kind(sighting.view.kind), listing)
        # That is remembered, unless a reload or a person has changed something meanwhile.
        return self.shelf(sighting, reads_headers=reads_headers)

    def shelf(self, sighting: Sighting, *, reads_headers: bool) -> Shelf:
        listing = self._pins.listing(self._server, sighting)
        return self._shelvers[reads_headers].shelve(Kind(sighting.view.kind), listing)

    async def take_instructions(self, traits: Traits, text: str) -> Sighting:
        sighting = await self.sight(INSTRUCTIONS, as_greeted(traits), [as_definition(text)])
        await self._pin(sighting)
        return sighting

    def instructions(self, sighting: Sighting | None) -> Entry:
        """With the text itself in it."""
        entries = self._pins.listing(self._server, sighting).entries if sighting else []
        if not entries:
            return Entry("", has_changed=sighting is not None)
        # Cut again afterwards: half a secret would not be recognised.
        text = entries[0].raw["description"][: MAX_INSTRUCTIONS + _LONGEST_SECRET]
        text = self._chain.filtered(Outbound.INSTRUCTIONS, text)
        return entries[0]._replace(raw=shortened(text, MAX_INSTRUCTIONS))

    def unsettled(self) -> Unreviewed:
        return self._pins.unsettled(self._server, self._latest.values())

    async def _pin(self, sighting: Sighting) -> None:
        # Either the list depends on the client, or the server has changed and no list showed it.
        if other := self._pins.unlike_view(self._server, sighting):
            era, _, capabilities = other.client.partition(" ")
            await self._ask_afresh(Traits(Era[era.upper()], capabilities.encode()))
        await self._pins.take(self._server, sighting)


def as_greeted(traits: Traits) -> Traits:
    """A stateless server is asked for its instructions before any client has come."""
    return Traits(Era.MODERN) if traits.era is Era.MODERN else traits
