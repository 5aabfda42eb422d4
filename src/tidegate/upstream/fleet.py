"""All the configured servers."""

import asyncio
from collections.abc import Callable

from tidegate.config.model import Config
from tidegate.core.background import Background
from tidegate.core.call import Traits
from tidegate.upstream.health import Health
from tidegate.upstream.parking import Parking
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.server import Server
from tidegate.upstream.watchers import Watchers

_TEND_EVERY = 5.0


class Fleet:
    def __init__(self, config: Config, on_health: Callable[[Health], None]) -> None:
        self.watchers = Watchers()
        self.parking = Parking(config.limits.input_timeout)
        self._launcher = Launcher()
        self.servers = {
            name: Server(
                server,
                config.limits,
                self._launcher,
                self.watchers,
                self.parking,
                lambda changed: on_health(changed.health()),
            )
            for name, server in config.servers.items()
        }
        self._settling: list[asyncio.Task[None]] = []
        self._background = Background()

    @property
    def is_ready(self) -> bool:
        return all(server.has_settled for server in self.servers.values())

    def start(self, traits: Traits, awaited_for: float) -> None:
        """Start each server as a client with these traits would. Lists wait that long for it."""
        for server in self.servers.values():
            server.start(traits, awaited_for)
            self._settling.append(self._background.spawn(server.settle()))
        self._background.spawn(self._tend())

    async def settle(self, within: float | None = None) -> bool:
        if self._settling:
            await asyncio.wait(self._settling, timeout=within)
        return self.is_ready

    async def close(self) -> None:
        self.parking.close()
        await self._background.cancel()
        await asyncio.gather(*(server.close() for server in self.servers.values()))
        await self._launcher.close()

    async def _tend(self) -> None:
        while True:
            idle_timeouts = (server.config.idle_timeout / 4 for server in self.servers.values())
            await asyncio.sleep(min([_TEND_EVERY, *idle_timeouts]))
            for server in self.servers.values():
                server.tend()
