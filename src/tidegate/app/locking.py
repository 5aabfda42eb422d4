"""Finding out what a lock file is to say."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.app.gateway import Gateway
from tidegate.catalog.pins.review import select_reviews
from tidegate.catalog.pins.sighting import Sighted, Sighting, sight, sighted
from tidegate.config.lock import KINDS, Locked
from tidegate.config.model import Command, Config, ServerConfig
from tidegate.core.call import Caller, Traits
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.core.text import printable
from tidegate.store.pins import NOTHING_PINNED, Pinned, select_bodies, select_pinned
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.process import packages
from tidegate.upstream.server import Server
from tidegate.wire.capabilities import APPS, NONE, understood
from tidegate.wire.revisions import Era

_EVERYTHING = understood(
    {"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
    | {"extensions": {APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}}
)
_CLIENTS = [Traits(era, able) for able in (NONE, _EVERYTHING) for era in (Era.MODERN, Era.LEGACY)]
"""A server may show each kind of client other definitions."""


async def with_packages(config: Config, tell: Callable[[str], None], *, updates: bool) -> Config:
    """A version that is locked stays, for as long as its command would take it."""

    async def resolved(server: ServerConfig) -> ServerConfig:
        if not isinstance(command := server.address, Command):
            return server
        wanted, package = packages.wanted_by(command), command.package
        if wanted and (obstacle := packages.obstacle_to_locking(command, wanted)):
            tell(f"{printable(server.name)}: only its definitions are locked: {obstacle}.")
            package = None
        elif not (wanted and package and wanted.fits(package)) or updates:
            try:
                package = wanted and await packages.resolve(replace(command, package=None))
            except UserError as error:
                raise UserError(f"Server `{printable(server.name)}`: {error}") from None
        return replace(server, address=replace(command, package=package))

    servers = await asyncio.gather(*map(resolved, config.servers.values()))
    return replace(config, servers={server.name: server for server in servers})


async def locks_of(gateway: Gateway, *, updates: bool) -> dict[str, Locked]:
    """Only what is pinned, with nothing left to review, is locked."""
    servers, config = gateway.pipeline.fleet.servers, gateway.pipeline.snapshot.config
    seen = dict(zip(servers, await asyncio.gather(*map(_sightings, servers.values())), strict=True))
    async with gateway.database.read() as connection:
        reviews = await select_reviews(connection, config.servers)
        pinned = await select_pinned(connection)
        others = {
            name: await _shown_to_others(
                connection, server, seen[name], pinned.get(name, NOTHING_PINNED)
            )
            for name, server in config.servers.items()
        }
    locks = {}
    for name, server in config.servers.items():
        found = _digests(server, seen[name], others[name], updates=updates)
        waiting = (one for one in reviews if one.server == name)
        if any(
            (one.kind, one.name, sighted(one.kind, one.after).sorted_digest) in found
            for one in waiting
        ):
            raise UserError(
                f"Server `{printable(name)}` has definitions that are changed, new or flagged. "
                "Review them with `tidegate pins`, then run this again."
            )
        digests: dict[str, dict[str, frozenset[str]]] = {kind: {} for kind in KINDS}
        for kind, item, digest in found:
            digests[kind][item] = digests[kind].get(item, frozenset()) | {digest}
        if found or not server.pin:
            package = server.address.package if isinstance(server.address, Command) else None
            locks[name] = Locked(digests, package)
    return locks


async def _shown_to_others(
    connection: AsyncConnection, server: ServerConfig, seen: list[Sighting], pinned: Pinned
) -> list[tuple[str, Sighted]]:
    """Each after its kind. What other accounts and clients get cannot be asked for."""
    if not server.pin:
        return []
    asked = {one.view for one in seen}
    others = {
        (view.kind, digest)
        for view, record in pinned.records.items()
        for digest in record.accepted.values()
        if view not in asked
    }
    bodies = await select_bodies(connection, server.name, {digest for _, digest in others})
    return [(kind, sighted(kind, bodies[digest])) for kind, digest in others if digest in bodies]


def _digests(
    server: ServerConfig, seen: list[Sighting], others: list[tuple[str, Sighted]], *, updates: bool
) -> set[tuple[str, str, str]]:
    """Each after its kind and name."""
    if not server.pin:
        return set()
    locked = {
        (kind, name, digest)
        for kind, names in (server.locked or {}).items()
        for name, digests in names.items()
        for digest in digests
    }

    def line(kind: str, one: Sighted) -> tuple[str, str, str]:
        """The digest that holds in any order, unless the lock has this very order already."""
        exact = kind, one.name or "", one.digest
        return exact if exact in locked else (*exact[:2], one.sorted_digest)

    # From `raw`, since `entries` has the pinned order, which another machine will not see.
    sent = [(one.view.kind, it) for one in seen for it in sight(one.view, one.raw).entries]
    live = {line(kind, one) for kind, one in sent if one.name}
    changed = {one[:2] for one in live - locked}
    kept = set() if updates else {one for one in locked if one[:2] not in changed}
    return live | {line(kind, one) for kind, one in others} | kept


async def _sightings(server: Server) -> list[Sighting]:
    sightings = []
    try:
        for traits in _CLIENTS:
            own = server.of(caller := Caller(LOCAL, traits))
            sightings += await own.sightings(await own.instance_for(caller), traits)
    except UpstreamError as error:
        if not server.wants_sign_in:
            cause = f"server `{printable(server.name)}` {server.explain(error)}"
            raise UserError(f"Nothing was locked: {cause}.") from None
    return sightings
