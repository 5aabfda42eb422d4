"""A gateway in the program's own process."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from tidegate.app.gateway import Gateway, open_gateway
from tidegate.config import Config, data_directory, find_config, load_config
from tidegate.core.call import Call, Caller, Traits
from tidegate.core.principal import LOCAL
from tidegate.core.text import printable
from tidegate.endpoint.judged import handle_and_tell
from tidegate.host.client import Client
from tidegate.host.errand import Errand, capabilities_of
from tidegate.host.errors import TidegateError, as_api_errors
from tidegate.host.handlers import Handlers
from tidegate.host.host import Host, host_of
from tidegate.pipeline import Pipeline
from tidegate.pipeline.rounds import converse
from tidegate.upstream.errors import FailureCode
from tidegate.upstream.health import Health
from tidegate.wire.codec import Object, encode
from tidegate.wire.revisions import Era

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


@asynccontextmanager
async def open_config(
    config: AnyPath | None = None, *, data: AnyPath | None = None, handlers: Handlers | None = None
) -> AsyncIterator[Host]:
    """Run a config's servers until the block ends, behind the same guards and audit as `serve`.

    The config and the data folder are found as the commands find them.
    """
    async with AsyncExitStack() as stack:
        with as_api_errors():
            settings = read_config(config)
            opening = open_local(settings, folder_for(settings, data), handlers or Handlers())
            client, gateway = await stack.enter_async_context(opening)
        await started(gateway)
        yield host_of(client)


def read_config(path: AnyPath | None) -> Config:
    config = load_config(find_config(None if path is None else Path(path)))
    for name, problem in config.unusable.items():
        log.warning("%s: skipped. %s", name, problem)
    return config


def folder_for(config: Config, data: AnyPath | None) -> Path:
    return data_directory(None if data is None else Path(data), config.path)


def log_trouble(health: Health) -> None:
    if health.state == "failed" and health.failure is not FailureCode.STILL_LISTING:
        log.warning("%s", printable(_failure_of(health)))


@asynccontextmanager
async def open_local(
    config: Config,
    data: Path,
    handlers: Handlers,
    on_health: Callable[[Health], None] = log_trouble,
) -> AsyncIterator[tuple[Client, Gateway]]:
    """Its servers are starting."""
    traits = Traits(Era.MODERN, capabilities_of(handlers))
    async with open_gateway(config, data, on_health) as gateway:
        gateway.pipeline.fleet.start(traits, awaited_for=0)
        client = Client(_LocalLine(gateway.pipeline, traits), handlers)
        try:
            yield client, gateway
        finally:
            client.is_open = False


async def started(gateway: Gateway) -> None:
    """Waits for slow lists too, since a program may list only once. Raises if all servers fail."""
    pipeline = gateway.pipeline
    await pipeline.fleet.settle()
    for server in pipeline.fleet.servers.values():
        with suppress(TimeoutError):
            async with asyncio.timeout(server.config.start_timeout):
                while server.failure is FailureCode.STILL_LISTING:
                    await asyncio.sleep(0.1)
    healths = [server.health() for server in pipeline.fleet.servers.values()]
    problems = [_failure_of(health) for health in healths if health.state == "failed"]
    skipped = [f"{name}: {why}" for name, why in pipeline.snapshot.config.unusable.items()]
    if len(problems) == len(healths) and (problems or skipped):
        raise TidegateError("\n".join(["No server could be started.", *problems, *skipped]))


def _failure_of(health: Health) -> str:
    return " | ".join([f"{health.name}: failed: it {health.problem}", *health.output[-3:]])


class _LocalLine:
    can_search = True

    def __init__(self, pipeline: Pipeline, traits: Traits) -> None:
        self._pipeline = pipeline
        self._traits = traits

    async def request(self, method: str, params: Object, errand: Errand, searches: bool) -> Object:
        pipeline = self._pipeline
        if len(encode(params)) > (limit := pipeline.snapshot.config.limits.max_message):
            raise TidegateError(f"The message is over limits.max_message ({limit:,} bytes).")
        call = Call(Caller(LOCAL, self._traits, searches=searches), method, params, errand.notify)
        first = await handle_and_tell(pipeline, call, errand.on_judged)
        return await converse(pipeline, call, first, errand.ask)

    async def instructions(self, searches: bool) -> str:
        caller = Caller(LOCAL, self._traits, searches=searches)
        return str(
            (await self._pipeline.snapshot.overview.describe(caller)).get("instructions", "")
        )
