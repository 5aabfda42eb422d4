"""One configured server: the parts that serve it, and their life cycle."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tidegate.catalog.builder import CatalogBuilder
from tidegate.catalog.catalog import uri_label
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.observed import digest_of
from tidegate.catalog.pins.store import PinStore
from tidegate.config.addresses import Command
from tidegate.config.limits import Limits
from tidegate.config.servers import ServerConfig
from tidegate.core.call import Caller, ClientTraits
from tidegate.core.principal import person_of
from tidegate.core.session import Window
from tidegate.core.tasks import TaskSet
from tidegate.security.filters.chain import FilterChain, GatewaySecrets
from tidegate.security.filters.server_output import ServerOutput
from tidegate.security.taint.tracker import TaintTracker
from tidegate.upstream.accounts.credentials import credential_for
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.catalogs import UpstreamCatalogs
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.client.dialer import EraSupport
from tidegate.upstream.connectors import connector_for
from tidegate.upstream.connectors.base import ConnectorDeps
from tidegate.upstream.dispatch import Dispatcher
from tidegate.upstream.health import Health, UpstreamStatus, with_catalog_details
from tidegate.upstream.instance import Instance
from tidegate.upstream.lists.store import ListStore
from tidegate.upstream.lists.stored import StoredLists
from tidegate.upstream.notification_hub import ClientStream, NotificationHub
from tidegate.upstream.per_window import WindowCopies
from tidegate.upstream.pool import InstancePool, assignment_of
from tidegate.upstream.process.environment import private_values
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.process.output_tail import OutputTail
from tidegate.upstream.questions.suspended_calls import SuspendedCalls

_BACKGROUND_REFRESH_SECONDS = 60.0
_SHOWN_FIRST = {"failed": 3, "ready": 2, "starting": 1}


class UpstreamDeps(NamedTuple):
    """What all the servers of one gateway share."""

    launcher: Launcher
    notification_hub: NotificationHub
    suspended_calls: SuspendedCalls
    account_index: AccountIndex
    pins: PinStore
    secrets: GatewaySecrets
    taint_tracker: TaintTracker
    list_store: ListStore
    create: Callable[[ServerConfig, Window, "Upstream"], "Upstream"]
    """Makes a window's copy of the given upstream."""


class Upstream:
    """One server behind the gateway.

    Its parts do the work: `dispatcher` takes calls, `catalogs` serves lists, `status` says whether it is up, `pool` has
    its processes or sessions, and `output` filters what it says. To act for a caller, use the parts of
    `for_caller(caller)`. With `person`, this is the server as that person's own account sees it. With `window`, it is
    that window's copy of `original`.
    """

    _has_accounts = False

    def __init__(
        self,
        config: ServerConfig,
        limits: Limits,
        deps: UpstreamDeps,
        on_health: Callable[["Upstream"], None],
        person: str | None = None,
        window: Window | None = None,
        original: "Upstream | None" = None,
    ) -> None:
        self.name = config.name
        self.restart_key = config.restart_key
        self.uri_label = uri_label(config)
        self.max_name = limits.max_name
        private = private_values(config.address) if isinstance(config.address, Command) else set()
        self.output_tail = OutputTail({*config.secrets, *private})
        self.window_copies: WindowCopies[Upstream] = WindowCopies(
            config, lambda own, window: deps.create(own, window, self)
        )
        self._limits, self._deps, self._person, self._window = limits, deps, person, window
        self._eras, self._background = EraSupport(), TaskSet()

        credential = partial(credential_for, config, deps.account_index, person, self._mask_tokens)
        connector_deps = ConnectorDeps(config, limits.max_message, deps.launcher, self.output_tail, credential)
        connector = self.connector = connector_for(connector_deps)
        self.config = replace(config, secrets=connector.secrets)
        """The latest config. A reload replaces it, so a call reads `CallContext.server` instead."""
        chain = FilterChain(self.config, deps.secrets)
        if original and original.config.given == config.given:
            builder = original.catalog_builder.for_window(config, self._relist)
        else:
            builder = CatalogBuilder(config, limits.max_name, deps.pins, chain, person, self._relist)
        if window:
            builder.project = digest_of(str(window.workspace or window.folder))[-16:]
        self.catalog_builder: CatalogBuilder = builder
        self.output = ServerOutput(config.name, chain, deps.taint_tracker, lambda: builder.labeller.non_tool_labels)
        self.status = UpstreamStatus(connector, chain, private, partial(on_health, self))
        self.pool = InstancePool(
            config,
            self._eras,
            self.status,
            self._new_instance,
            self._on_late_start,
            owns_process=connector.owns_process,
        )
        stored = StoredLists(deps.list_store, config, person or "", builder, self.status)
        self.catalogs: UpstreamCatalogs = UpstreamCatalogs(
            builder, self.pool, self.status, stored, self._notify_list_changed
        )
        self.dispatcher = Dispatcher(config, self.pool, self.status, deps.suspended_calls)

    def for_caller(self, caller: Caller) -> "Upstream":
        """Return the upstream that acts for this caller: this one, or a copy for the caller's window or account."""
        if self._window is None and isinstance(window := caller.session, Window):
            copy = self.window_copies.get(window)
            return copy.for_caller(caller) if copy else self._for_account(caller)
        return self._for_account(caller) if self._has_accounts else self

    def with_copies(self) -> Iterator["Upstream"]:
        """Yield this upstream, and each window's copy of it."""
        yield self
        yield from self.window_copies

    def shown(self) -> "Upstream":
        """Return the upstream whose state operators see. If only windows use the server, it is a copy."""
        if self.status.is_started:
            return self
        last = self.window_copies.last_closed or self
        return max(self.window_copies, key=lambda copy: _SHOWN_FIRST.get(copy.status.state, 0), default=last)

    def start(self, traits: ClientTraits, list_wait: float) -> None:
        """Start a first instance as for a client with these traits. Lists wait `list_wait` seconds for it."""
        self.status.is_started = True
        self.pool.start_spare(traits, list_wait)

    async def wait_for_startup(self) -> None:
        """Wait until the server has listed its tools, failed, or proved slow, and then report its health."""
        await self.catalogs.wait_for_first_lists()
        self.status.finish_startup()

    def reconfigure(self, config: ServerConfig, max_name: int) -> None:
        """Apply a config that has the same `restart_key`, while the server's processes keep running."""
        if config.catalog_key != self.config.catalog_key or max_name != self.max_name:
            self.catalog_builder.configure(config, max_name)
        self.config = replace(config, secrets=self.connector.secrets)
        self.max_name, self.uri_label = max_name, uri_label(config)
        self.catalogs.rebuild()
        self.window_copies.reconfigure(config, max_name)

    def on_pins_changed(self, *, own_pins_changed: bool) -> None:
        """Rebuild the catalogs. Another server's pins matter only if a description here mentions a tool."""
        if own_pins_changed or self.catalogs.cache.has_mentions or self.catalogs.stored.cache.has_mentions:
            for kind in self.catalogs.rebuild():
                self._notify_list_changed(kind, lambda who: True)

    def housekeep(self) -> None:
        """Stop idle instances, and refresh old lists."""
        if self.status.revision is None and self._window is None:
            return  # The first instance keeps trying, so that clients are notified once the server is up.
        self.pool.stop_idle(self.config.idle_timeout, self._deps.notification_hub.streams_for)
        for instance in self.pool:
            for fetcher in instance.all_fetchers():
                fetcher.refresh_if_stale(_BACKGROUND_REFRESH_SECONDS)

    def health(self) -> Health:
        """Report on the server, for operators."""
        if (shown := self.shown()) is not self:
            return shown.health()
        status, catalogs = self.status, self.catalogs
        is_healthy = status.startup_done and not status.problem
        health = Health(
            self.name,
            status.state,
            status.revision,
            problem=status.problem,
            failure=status.failure,
            output=() if is_healthy else tuple(self.output_tail.lines()),
            withheld=catalogs.errors,
            known_as=self.catalog_builder.labeller.known_as,
        )
        by_kind = {kind: catalogs.any_list(kind) for kind in ListKind}
        return with_catalog_details(health, self.config, by_kind, catalogs.instructions())

    async def wait_idle(self) -> None:
        """Wait until no call is running at the server, counting calls that are suspended on a question."""
        while busy := next((instance for instance in self._instances() if instance.active_calls), None):
            await busy.wait_idle()

    async def close(self) -> None:
        """Stop every instance. Calls that are still running fail."""
        self.status.close()
        await self._background.cancel()
        await self.window_copies.close()
        await self.catalogs.close()
        await self.pool.close()
        await self.output.close()

    def _for_account(self, caller: Caller) -> "Upstream":
        return self

    def _instances(self) -> Iterable[Instance]:
        return [*self.pool, *(instance for copy in self.window_copies for instance in copy._instances())]

    def _on_late_start(self) -> None:
        self.status.is_started = True
        self._background.spawn(self.wait_for_startup())

    def _relist(self, traits: ClientTraits) -> Awaitable[None]:
        return self.catalogs.relist(traits)

    def _new_instance(self, traits: ClientTraits, list_wait: float) -> Instance:
        return Instance(
            self.config,
            traits,
            list_wait,
            connector=self.connector,
            eras=self._eras,
            catalog_builder=self.catalog_builder,
            output=self.output,
            client_streams=self._client_streams,
            on_connected=self._on_connected,
            on_failure=self.status.on_failure,
            on_list_fetched=self.catalogs.on_list_fetched,
        )

    def _on_connected(self, instance: Instance, connection: UpstreamConnection) -> None:
        self.pool.enforce_isolation(instance, connection)
        self.catalogs.on_instructions(instance.traits, connection.instructions)
        self.status.on_connected(connection)

    def _mask_tokens(self, tokens: Sequence[str]) -> None:
        self.output.chain.set_tokens(tokens)

    def _client_streams(self, instance: Instance) -> list[ClientStream]:
        return [
            stream
            for assignment in self.pool.users(instance)
            for stream in self._deps.notification_hub.streams_for(assignment[0])
            if assignment_of(stream.caller) == assignment and stream.caller.server in (None, self.name)
        ]

    def _notify_list_changed(self, kind: ListKind, predicate: Callable[[Caller], bool]) -> None:
        def should_notify(caller: Caller) -> bool:
            is_its_caller = self._window in (None, caller.session)
            return is_its_caller and self._person in (None, person_of(caller.principal.user)) and predicate(caller)

        self._deps.notification_hub.notify_changed(self.name, kind.changed_method, should_notify)
