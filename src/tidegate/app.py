"""Wiring: a config becomes a running gateway."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from tidegate.config.model import Config
from tidegate.core.background import Background
from tidegate.core.call import Traits
from tidegate.endpoint.front import Front
from tidegate.endpoint.http.app import HttpApp
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.identity.secret import load_secret
from tidegate.pipeline import Pipeline
from tidegate.upstream.fleet import Fleet
from tidegate.upstream.health import Health
from tidegate.wire.revisions import Era

PLAIN_CLIENT = Traits(Era.MODERN)
"""What the servers are started for, where no client has come yet."""

_EXPIRE_EVERY = 600


@asynccontextmanager
async def open_pipeline(
    config: Config, on_health: Callable[[Health], None]
) -> AsyncIterator[Pipeline]:
    """The pipeline, with servers that are yet to start, and that end with the block."""
    fleet = Fleet(config, on_health)
    try:
        yield Pipeline(fleet)
    finally:
        await fleet.close()


@asynccontextmanager
async def serving(
    config: Config, pipeline: Pipeline, sock: socket.socket, host: str, keys_in: Path | None
) -> AsyncIterator[str | None]:
    """Serve HTTP, to everybody if there is no folder of keys. Gives the owner key if it is new."""
    # These take half a second to import, which no other command should have to wait for.
    from tidegate.endpoint.http.listener import listening
    from tidegate.identity.keyring import Keyring
    from tidegate.store.database import open_database

    mcp = McpEndpoint(Front(pipeline, load_secret(keys_in)), config.limits.max_message)
    async with AsyncExitStack() as stack:
        keyring = owner_key = None
        if keys_in:
            database = await stack.enter_async_context(open_database(keys_in))
            keyring = await stack.enter_async_context(Keyring(database, config.keys, mcp.cut_off))
            owner_key = await keyring.make_owner_key()
        pipeline.fleet.start(PLAIN_CLIENT, awaited_for=3)
        await stack.enter_async_context(
            listening(HttpApp(config, pipeline, mcp, host, keyring), sock, mcp.end_calls)
        )
        stack.callback(mcp.end_streams)
        background = Background()
        stack.push_async_callback(background.cancel)
        background.spawn(_expire_sessions(mcp))
        _spare_the_collector()
        yield owner_key


async def _expire_sessions(mcp: McpEndpoint) -> None:
    while True:
        await asyncio.sleep(_EXPIRE_EVERY)
        mcp.sessions.expire()


def _spare_the_collector() -> None:
    """What start-up made lives for ever, and what a call makes is freed without a search."""
    gc.freeze()
    gc.set_threshold(20_000)
