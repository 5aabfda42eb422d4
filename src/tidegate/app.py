"""Wiring: a config becomes a running gateway, which can be reloaded and obeys its blocks."""

import asyncio
import gc
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tidegate.audit.keeper import Keeper, open_audit
from tidegate.audit.trail import admin_entry
from tidegate.config.model import Command, Config
from tidegate.core.background import Background
from tidegate.core.call import Call, Caller, Traits
from tidegate.core.errors import UserError
from tidegate.endpoint.front import Front
from tidegate.endpoint.http.app import HttpApp
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.identity.assertions import Assertions
from tidegate.identity.keyring import Keyring
from tidegate.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.tracing import open_tracing
from tidegate.store.blocks import select_blocks
from tidegate.store.database import Database, open_database
from tidegate.store.secret import load_secret
from tidegate.upstream.fleet import Fleet
from tidegate.upstream.health import Health
from tidegate.upstream.server import Server
from tidegate.wire.codec import encode
from tidegate.wire.revisions import Era

log = logging.getLogger(__name__)

PLAIN_CLIENT = Traits(Era.MODERN)
"""What the servers are started for, where no client has come yet."""

_EXPIRE_EVERY = 600
_READ_BLOCKS_EVERY = 0.25


class Gateway:
    def __init__(self, front: Front, database: Database, keeper: Keeper) -> None:
        self.front = front
        self.pipeline = front.pipeline
        self.database = database
        self.keeper = keeper
        self.on_reloaded: list[Callable[[Config], None]] = []
        self.on_blocked: list[Callable[[Callable[[Caller], bool]], None]] = []
        self.background = Background()
        self._reloading = asyncio.Lock()

    async def reload(self, read: Callable[[], Config], user: str | None) -> dict[str, list[str]]:
        """Build, then swap: if this raises `UserError`, nothing has changed."""
        pipeline, trail = self.pipeline, self.keeper.trail
        async with self._reloading:
            try:
                config = _with_identity(await asyncio.to_thread(read), pipeline.assertions)
            except UserError as error:
                problem = pipeline.snapshot.redactor.text(str(error))
                trail.note(admin_entry("reload", user, "failed", problem=problem))
                raise
            await trail.write(admin_entry("reload", user))
            before = pipeline.fleet.servers
            after = pipeline.fleet.reconfigure(config)
            pipeline.snapshot = Snapshot(config, after, pipeline.blocks)
            self.keeper.config = config.audit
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

    async def follow_blocks(self, stopping: asyncio.Event) -> None:
        has_failed, seen = False, None
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _READ_BLOCKS_EVERY)
            try:
                if (version := self.keeper.trail.version_of_others()) != seen:
                    await self.read_blocks()
                has_failed, seen = False, version
            except UserError as error:
                if not has_failed:
                    log.warning("Blocks stay as they were until they can be read again. %s", error)
                has_failed = True

    async def read_blocks(self) -> None:
        async with self.database.read() as connection:
            targets = {block.target for block in await select_blocks(connection)}
        pipeline, blocks = self.pipeline, self.pipeline.blocks
        if targets == blocks.targets:
            return
        blocks.replace(targets)

        def shuts_out(caller: Caller) -> bool:
            return blocks.stop_principal(caller.principal) or blocks.stop_server(
                caller.server or ""
            )

        def stops(call: Call) -> bool:
            return shuts_out(call.caller) or bool(
                call.subject and blocks.stop_subject(call.subject)
            )

        pipeline.flights.cut_off(stops)
        pipeline.fleet.parking.abandon_where(stops)
        await asyncio.sleep(0.01)  # Lets those calls say why they ended, before their streams do.
        for cut_off in self.on_blocked:
            cut_off(shuts_out)
        pipeline.fleet.watchers.tell_all_changed()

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
    config: Config, data: Path, on_health: Callable[[Health], None]
) -> AsyncIterator[Gateway]:
    """A gateway whose servers are yet to start, and end with the block."""
    secret = load_secret(data)
    async with AsyncExitStack() as stack:
        tracing = stack.enter_context(open_tracing())
        database = await stack.enter_async_context(open_database(data))
        keeper = await stack.enter_async_context(open_audit(database.path, secret, config.audit))
        assertions = Assertions(secret)
        config = _with_identity(config, assertions)
        fleet = Fleet(config, on_health)
        stack.push_async_callback(fleet.close)
        front = Front(Pipeline(config, fleet, keeper.trail, assertions, tracing), secret)
        gateway, stopping = Gateway(front, database, keeper), asyncio.Event()
        stack.push_async_callback(gateway.background.cancel)
        await gateway.read_blocks()
        # Asked to stop, not cancelled: a query cut short costs its connection and logs an error.
        following = asyncio.create_task(gateway.follow_blocks(stopping))
        stack.push_async_callback(asyncio.wait, [following])
        stack.callback(stopping.set)
        yield gateway


@asynccontextmanager
async def serving(
    gateway: Gateway, sock: socket.socket, host: str, *, asks_for_keys: bool
) -> AsyncIterator[Keyring | None]:
    """Serve HTTP until the block ends, and then drain."""
    from tidegate.endpoint.http.listener import (
        listening,  # Only `serve` waits for uvicorn's import.
    )

    pipeline, mcp = gateway.pipeline, McpEndpoint(gateway.front)
    gateway.on_blocked.append(mcp.shut_out)
    async with AsyncExitStack() as stack:
        keyring = None
        if asks_for_keys:
            keys = Keyring(gateway.database, pipeline.snapshot.config.keys, mcp.cut_off)
            keyring = await stack.enter_async_context(keys)
            gateway.on_reloaded.append(lambda config: keys.reconfigure(config.keys))
        pipeline.fleet.start(PLAIN_CLIENT, awaited_for=3)
        app = HttpApp(pipeline, mcp, host, keyring)
        gateway.on_reloaded.append(app.reconfigure)
        await stack.enter_async_context(listening(app, sock, mcp.end_calls))
        stack.callback(mcp.end_streams)
        gateway.background.spawn(_expire_sessions(mcp))
        _spare_the_collector()
        yield keyring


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


async def _expire_sessions(mcp: McpEndpoint) -> None:
    while True:
        await asyncio.sleep(_EXPIRE_EVERY)
        mcp.sessions.expire()


def _spare_the_collector() -> None:
    """What start-up made lives for ever, and what a call makes is freed without a search."""
    gc.freeze()
    gc.set_threshold(20_000)
