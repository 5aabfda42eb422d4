"""A gateway that can be reloaded, and obeys its blocks and its directory."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.audit.keeper import Keeper, open_audit
from tidegate.audit.trail import admin_entry
from tidegate.catalog.pins.book import PinBook
from tidegate.config.model import Cache, Command, Config
from tidegate.config.place import Place
from tidegate.core.background import Background
from tidegate.core.call import Call, Caller, Traits
from tidegate.core.errors import UserError
from tidegate.core.principal import Principal
from tidegate.core.text import printable
from tidegate.endpoint.front import Front
from tidegate.guards.budgets import Budgets
from tidegate.identity.assertions import Assertions
from tidegate.identity.vault import Vault
from tidegate.outbound.filters import GatewaySecrets
from tidegate.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.tracing import open_tracing
from tidegate.pipeline.warden import Warden
from tidegate.store.blocks import select_blocks
from tidegate.store.database import Database, open_database
from tidegate.store.following import Follower
from tidegate.store.pins import View
from tidegate.store.secret import Secret, load_secret
from tidegate.store.shared import Shared
from tidegate.store.shared.peers import Peers
from tidegate.upstream.accounts.book import AccountBook
from tidegate.upstream.fleet import Fleet
from tidegate.upstream.health import Health
from tidegate.upstream.server import Server
from tidegate.wire.codec import encode
from tidegate.wire.revisions import Era

log = logging.getLogger(__name__)

PLAIN_CLIENT = Traits(Era.MODERN)
"""What the servers are started for, where no client has come yet."""

_ENFORCE_AFTER = 0.1


class Gateway:
    def __init__(
        self, front: Front, database: Database, keeper: Keeper, secret: Secret, follower: Follower
    ) -> None:
        self.secret = secret
        self.front = front
        self.pipeline = front.pipeline
        self.database = database
        self.keeper = keeper
        self.on_reloaded: list[Callable[[Config], None]] = []
        self.on_shut_out: list[Callable[[Callable[[Caller], bool]], None]] = []
        self.read_again: Callable[[str], Awaitable[object]] | None = None
        """Reloads for that user, where someone knows how the config is read."""
        self.follower = follower
        directory, book = self.pipeline.directory, self.pipeline.fleet.book
        self.follower.readers += [self._read_blocks, directory.read, book.read]
        self.follower.readers.append(self.pipeline.fleet.pins.read)
        self.pipeline.fleet.pins.tell = self._tell_of_definition
        directory.on_changed.append(self._enforce_soon)
        self._is_enforcing_soon = False
        self._told: dict[Principal, object] = {}
        self.background = Background()
        self._reloading = asyncio.Lock()

    async def reload(self, read: Callable[[], Config], user: str | None) -> dict[str, list[str]]:
        """Build, then swap: if this raises `UserError`, nothing has changed."""
        pipeline, trail = self.pipeline, self.keeper.trail
        async with self._reloading:
            try:
                config = _with_identity(await asyncio.to_thread(read), pipeline.assertions)
                for key in ("database", "cache"):
                    if getattr(config, key) != getattr(pipeline.snapshot.config, key):
                        raise UserError(f"A reload cannot change `{key}`. Restart the gateway.")
            except UserError as error:
                problem = pipeline.snapshot.redactor.text(str(error))
                trail.note(admin_entry("reload", user, "failed", problem=problem))
                raise
            await trail.write(admin_entry("reload", user, config=config.digest))
            return self._swap(config)

    async def restart(self, server: str, user: str) -> None:
        """New calls get new processes or sessions, and those that are running finish."""
        async with self._reloading:
            await self.keeper.trail.write(admin_entry("restart", user)._replace(server=server))
            self._swap(self.pipeline.snapshot.config, restarted=server)

    def _swap(self, config: Config, restarted: str | None = None) -> dict[str, list[str]]:
        pipeline = self.pipeline
        before = pipeline.fleet.servers
        after = pipeline.fleet.reconfigure(config, restarted)
        pipeline.snapshot = Snapshot(
            config, after, pipeline.blocks, pipeline.directory, pipeline.warden, pipeline.fleet.data
        )
        self.keeper.config, pipeline.fleet.book.config = config.audit, config
        for take in self.on_reloaded:
            take(config)
        pipeline.fleet.watchers.tell_all_changed()
        gone = [name for name in before if after.get(name) is not before[name]]
        for name in gone:
            self.background.spawn(self._retire(before[name], after.get(name)))
        return {
            "added": [name for name in after if name not in before],
            "restarted": [name for name in gone if name in after],
            "removed": [name for name in gone if name not in after],
        }

    def _tell_of_definition(self, view: View, name: str, state: str, digest: str) -> None:
        name = self.pipeline.snapshot.redactor.text(name, 200)
        entry = admin_entry(f"pins.{state}", None, kind=view.kind, name=name, digest=digest)
        self.keeper.trail.note(entry._replace(server=view.server))
        if state != "new" and self.pipeline.fleet.is_ready:  # Start-up has its own report.
            remark = "%s: the definition of `%s` is %s. `tidegate pins` shows it."
            log.warning(remark, view.server, printable(name), state)

    async def _read_blocks(self, connection: AsyncConnection, since: int) -> None:
        targets = {block.target for block in await select_blocks(connection)}
        if targets != self.pipeline.blocks.targets:
            self.pipeline.blocks.replace(targets)
            self._enforce_soon()

    def _enforce_soon(self) -> None:
        """New requests are judged afresh anyway. This is for what is running, and is batched."""
        if not self._is_enforcing_soon:
            self._is_enforcing_soon = True
            self.background.spawn(self._enforce())

    async def _enforce(self) -> None:
        await asyncio.sleep(_ENFORCE_AFTER)
        self._is_enforcing_soon = False
        pipeline = self.pipeline

        def shuts_out(caller: Caller) -> bool:
            who, blocks = caller.principal, pipeline.blocks
            is_blocked = blocks.stop_principal(who) or blocks.stop_server(caller.server or "")
            return is_blocked or pipeline.directory.has_left(who.user)

        def stops(call: Call) -> bool:
            return shuts_out(call.caller) or not pipeline.still_allows(call)

        pipeline.flights.cut_off(stops)
        pipeline.fleet.parking.abandon_where(stops)
        await asyncio.sleep(0.01)  # Lets those calls say why they ended, before their streams do.
        for shut_out in self.on_shut_out:
            shut_out(shuts_out)
        pipeline.fleet.watchers.tell_all_changed(self._is_concerned())

    def _is_concerned(self) -> Callable[[Principal], bool]:
        """A directory changes all day, and mostly not for those who are listening."""
        pipeline, before = self.pipeline, self._told
        self._told = {}

        def is_concerned(who: Principal) -> bool:
            now = self._told[who] = pipeline.blocks.targets, pipeline.directory.with_groups(who)
            return now != before.get(who)

        return is_concerned

    async def _retire(self, old: Server, new: Server | None) -> None:
        """A server that a reload took away finishes its calls first."""
        undecided = {flight for flight in self.pipeline.flights if flight.server is None}
        if new:
            await self.pipeline.subscriptions.move(old, new)
        while old.is_busy or any(
            flight.server is old or (flight.server is None and flight in undecided)
            for flight in self.pipeline.flights
        ):
            await asyncio.sleep(0.1)
        await self.pipeline.fleet.dismiss(old)


@asynccontextmanager
async def open_gateway(
    config: Config, data: Path, on_health: Callable[[Health], None], hub: Shared | None = None
) -> AsyncIterator[Gateway]:
    """A gateway whose servers are yet to start, and end with the block.

    `hub` is what workers share if the config names no cache.
    """
    secret = load_secret(place := Place(data, config.database))
    async with AsyncExitStack() as stack:
        tracing = stack.enter_context(open_tracing())
        database = await stack.enter_async_context(open_database(place))
        keeper = await stack.enter_async_context(open_audit(database, secret, config.audit))
        assertions = Assertions(secret)
        config = _with_identity(config, assertions)
        book = AccountBook(config, Vault(database, secret), secret, assertions)
        follower = Follower(database)
        warden = Warden(database, secret, follower, lambda: book.base_url)
        pins, secrets = PinBook(config, database), GatewaySecrets(config, secret.text)
        fleet = Fleet(config, data, book, pins, secrets, warden.exposer, on_health)
        stack.push_async_callback(fleet.close)
        stack.push_async_callback(warden.holding.announcer.background.finish, within=2)
        shared = _on_valkey(config.cache, secret, stack) if config.cache else hub
        spend = shared.spend if shared else Budgets().spend_alone
        peers = Peers(shared, secret) if shared else None
        pipeline = Pipeline(config, fleet, warden, keeper.trail, assertions, tracing, spend, peers)
        front = Front(pipeline, secret)
        gateway = Gateway(front, database, keeper, secret, follower)
        stack.push_async_callback(gateway.background.cancel)
        stack.push_async_callback(front.pipeline.background.cancel)
        bell = database.bell.listening(lambda: keeper.signer.public_key, lambda: book.base_url)
        await stack.enter_async_context(bell)
        await stack.enter_async_context(gateway.follower.following(keeper.trail.version_of_others))
        yield gateway


def _on_valkey(cache: Cache, secret: Secret, stack: AsyncExitStack) -> Shared:
    from tidegate.store.shared.valkey import OnValkey

    shared = OnValkey(cache, secret)
    stack.push_async_callback(shared.close)
    return shared


def _with_identity(config: Config, assertions: Assertions) -> Config:
    """A command that is told who calls gets the keys to check that by: it may have no network."""
    servers = dict(config.servers)
    for name, server in servers.items():
        if server.wants_identity and isinstance(server.address, Command):
            keys = encode(assertions.public_keys()).decode()
            told = {
                "TIDEGATE_JWKS": keys,
                "TIDEGATE_ISSUER": config.issuer,
                "TIDEGATE_AUDIENCE": name,
            }
            address = replace(server.address, env={**told, **server.address.env})
            servers[name] = replace(server, address=address)
    return replace(config, servers=servers)
