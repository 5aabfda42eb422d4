"""All the configured servers: starting them, applying a reload, and stopping them."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from tidegate.auth.identity.vault import AccountKey
from tidegate.catalog.pins.store import PinStore
from tidegate.config.live import LiveConfig
from tidegate.config.model import Config
from tidegate.config.servers import ServerConfig
from tidegate.core.call import ClientTraits
from tidegate.core.principal import person_of
from tidegate.core.session import Window
from tidegate.core.tasks import TaskSet
from tidegate.security.filters.chain import GatewaySecrets
from tidegate.security.taint.tracker import TaintTracker
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.health import Health
from tidegate.upstream.lists.store import ListStore
from tidegate.upstream.notification_hub import NotificationHub
from tidegate.upstream.per_user import PerUserUpstream
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.questions.suspended_calls import SuspendedCalls
from tidegate.upstream.upstream import Upstream, UpstreamDeps

_HOUSEKEEPING_INTERVAL = 5.0


class UpstreamManager:
    """Has one `Upstream` for each server of the config.

    `on_health` is called when one comes up or its problem changes.
    """

    def __init__(
        self,
        live_config: LiveConfig,
        data_dir: Path,
        account_index: AccountIndex,
        pins: PinStore,
        secrets: GatewaySecrets,
        taint_tracker: TaintTracker,
        list_store: ListStore,
        on_health: Callable[[Health], None],
    ) -> None:
        config, self.account_index = live_config.current, account_index
        account_index.on_changed.append(self._on_account_changed)
        pins.on_changed.append(self._on_pins_changed)
        self.data_dir = data_dir
        self.notification_hub = NotificationHub()
        self.suspended_calls = SuspendedCalls(live_config)
        self._deps = UpstreamDeps(
            Launcher(data_dir),
            self.notification_hub,
            self.suspended_calls,
            account_index,
            pins,
            secrets,
            taint_tracker,
            list_store,
            self._create_upstream,
        )
        self._on_health = on_health
        self._limits = config.limits
        self.servers = {name: self._create_upstream(server) for name, server in config.servers.items()}
        self._open_servers = set(self.servers.values())
        """Includes those that a reload has replaced or removed, until their calls are over."""
        self._start_args: tuple[ClientTraits, float] | None = None
        self._is_lazy = False
        self._startup_tasks: list[asyncio.Task[None]] = []
        self._background = TaskSet()

    @property
    def is_ready(self) -> bool:
        """Whether the first servers have all started or failed.

        One that a reload adds does not make the gateway unready.
        """
        return self._start_args is not None and all(task.done() for task in self._startup_tasks)

    def start(self, traits: ClientTraits, list_wait: float, *, is_lazy: bool = False) -> None:
        """Start each server as for a client with these traits. Lists wait `list_wait` seconds for a slow one.

        With `is_lazy`, no process starts until a caller needs it.
        """
        self._start_args, self._is_lazy = (traits, list_wait), is_lazy
        self._startup_tasks = list(filter(None, map(self._start_server, self.servers.values())))
        self._background.spawn(self._housekeeping_loop())

    def reconfigure(self, config: Config, restarted: str | None = None) -> dict[str, Upstream]:
        """Apply a new config, and return the servers that are in force from now on.

        A server is replaced if its `restart_key` has changed, or if it is the one named `restarted`. One that is
        replaced or left out keeps running until it is given to `remove`.
        """
        servers, is_same_limit = {}, config.limits.max_message == self._limits.max_message
        self._deps.secrets.configure(config)
        self._limits = config.limits
        for name, server_config in config.servers.items():
            old = self.servers.get(name) if is_same_limit and name != restarted else None
            if old and old.restart_key == server_config.restart_key:
                (server := old).reconfigure(server_config, config.limits.max_name)
            else:
                self._open_servers.add(server := self._create_upstream(server_config))
                self._start_server(server)
                if old:
                    old.window_copies.hand_over(server.window_copies, config.limits.max_name)
            servers[name] = server
        if restarted:
            self._deps.list_store.forget((restarted, ""))
        self.servers = servers
        return servers

    async def remove(self, server: Upstream) -> None:
        """Stop a server that a reload took away."""
        await server.close()
        self._open_servers.discard(server)

    async def wait_ready(self, timeout: float | None = None) -> bool:
        """Wait until `is_ready`, or until the timeout, and return it."""
        if self._startup_tasks:
            await asyncio.wait(self._startup_tasks, timeout=timeout)
        return self.is_ready

    async def close(self) -> None:
        self.suspended_calls.close()
        await self._background.cancel()
        await asyncio.gather(*(server.close() for server in self._open_servers))
        await self.account_index.background.drain(timeout=5)
        await self._deps.list_store.close()
        await self._deps.launcher.close()

    def _create_upstream(
        self, config: ServerConfig, window: Window | None = None, original: Upstream | None = None
    ) -> Upstream:
        is_per_user = config.account and config.account.type != "client_credentials"
        kind = PerUserUpstream if is_per_user else Upstream
        return kind(config, self._limits, self._deps, self._report_health, window=window, original=original)

    def _start_server(self, server: Upstream) -> asyncio.Task[None] | None:
        if self._start_args is None or (self._is_lazy and server.connector.owns_process):
            return None
        server.start(*self._start_args)
        return self._background.spawn(server.wait_for_startup())

    def _all_upstreams(self) -> list[Upstream]:
        return [upstream for server in self._open_servers for upstream in server.with_copies()]

    def _report_health(self, server: Upstream) -> None:
        if (current := self.servers.get(server.name)) and server in current.with_copies():
            self._on_health(server.health())

    def _on_account_changed(self, account_key: AccountKey) -> None:
        per_user = (server for server in self._all_upstreams() if isinstance(server, PerUserUpstream))
        affected = [server.on_account_changed(account_key) for server in per_user]
        if any(affected):
            self.notification_hub.notify_all_changed(lambda who: person_of(who.user) == account_key.person)

    def _on_pins_changed(self, name: str | None, has_new_tools: bool) -> None:
        for server in self._all_upstreams():
            if server.name == name or has_new_tools:
                server.on_pins_changed(own_pins_changed=server.name == name)

    async def _housekeeping_loop(self) -> None:
        while True:
            idle_timeouts = (server.config.idle_timeout / 4 for server in self.servers.values())
            await asyncio.sleep(min([_HOUSEKEEPING_INTERVAL, *idle_timeouts]))
            for upstream in (upstream for server in self.servers.values() for upstream in server.with_copies()):
                upstream.housekeep()
