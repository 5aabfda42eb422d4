"""All the configured servers."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from tidegate.catalog.pins.book import PinBook
from tidegate.config.model import Config, ServerConfig
from tidegate.core.background import Background
from tidegate.core.call import Traits
from tidegate.core.principal import person_of
from tidegate.identity.vault import Drawer
from tidegate.outbound.filters import GatewaySecrets
from tidegate.outbound.taint import Exposer
from tidegate.upstream.accounts.book import AccountBook
from tidegate.upstream.health import Health
from tidegate.upstream.parking import Parking
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.server import Server
from tidegate.upstream.surroundings import Surroundings
from tidegate.upstream.watchers import Watchers

_TEND_EVERY = 5.0


class Fleet:
    def __init__(
        self,
        config: Config,
        data: Path,
        book: AccountBook,
        pins: PinBook,
        secrets: GatewaySecrets,
        exposer: Exposer,
        on_health: Callable[[Health], None],
    ) -> None:
        self.book = book
        book.on_changed.append(self._take_account)
        self.pins, pins.on_changed = pins, self._take_pins
        self.data = data
        self.watchers = Watchers()
        self.parking = Parking(config.limits.input_timeout)
        self._around = Surroundings(
            Launcher(data), self.watchers, self.parking, book, pins, secrets, exposer
        )
        self._on_health = on_health
        self._limits = config.limits
        self.servers = {name: self._new(server) for name, server in config.servers.items()}
        self._alive = set(self.servers.values())
        """With those that a reload has taken away, until their calls are over."""
        self._started_as: tuple[Traits, float] | None = None
        self._settling: list[asyncio.Task[None]] = []
        self._background = Background()

    @property
    def is_ready(self) -> bool:
        """A server that a reload adds does not take the gateway out of its balancer."""
        return self._started_as is not None and all(task.done() for task in self._settling)

    def start(self, traits: Traits, awaited_for: float) -> None:
        """Start each server as a client with these traits would. Lists wait that long for it."""
        self._started_as = traits, awaited_for
        for server in self.servers.values():
            server.start(traits, awaited_for)
            self._settling.append(self._background.spawn(server.settle()))
        self._background.spawn(self._tend())

    def reconfigure(self, config: Config, restarted: str | None = None) -> dict[str, Server]:
        """The servers from now on. Those that are left out run on until they are dismissed."""
        servers, is_same_size = {}, config.limits.max_message == self._limits.max_message
        self.pins.config = config
        self._around.secrets.configure(config)
        self._limits, self.parking.seconds = config.limits, config.limits.input_timeout
        for name, wanted in config.servers.items():
            server = None if name == restarted else self.servers.get(name)
            if server and is_same_size and server.launch == wanted.launch:
                server.reconfigure(wanted, config.limits.max_name)
            else:
                self._alive.add(server := self._new(wanted))
                if self._started_as:
                    server.start(*self._started_as)
                    self._background.spawn(server.settle())
            servers[name] = server
        self.servers = servers
        return servers

    async def dismiss(self, server: Server) -> None:
        await server.close()
        self._alive.discard(server)

    async def settle(self, within: float | None = None) -> bool:
        if self._settling:
            await asyncio.wait(self._settling, timeout=within)
        return self.is_ready

    async def close(self) -> None:
        self.parking.close()
        await self._background.cancel()
        await asyncio.gather(*(server.close() for server in self._alive))
        await self.book.background.finish(within=5)
        await self._around.launcher.close()

    def _new(self, config: ServerConfig) -> Server:
        def tell(server: Server) -> None:
            if self.servers.get(server.name) is server:
                self._on_health(server.health())

        return Server(config, self._limits, self._around, tell)

    def _take_account(self, drawer: Drawer) -> None:
        concerned = [one.tenants.take_change(drawer) for one in self._alive if one.tenants]
        if any(concerned):
            self.watchers.tell_all_changed(lambda who: person_of(who.user) == drawer.person)

    def _take_pins(self, name: str | None, has_new_tools: bool) -> None:
        for server in self._alive:
            if server.name == name or has_new_tools:
                server.take_pins(are_its_own=server.name == name)

    async def _tend(self) -> None:
        while True:
            idle_timeouts = (server.config.idle_timeout / 4 for server in self.servers.values())
            await asyncio.sleep(min([_TEND_EVERY, *idle_timeouts]))
            for server in self.servers.values():
                server.tend()
