"""One configured server, as the pipeline sees it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tidegate.catalog.builder import CatalogBuilder, handshake_profile
from tidegate.catalog.catalog import Catalog, CatalogEntry, uri_label
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.observed import ObservedList
from tidegate.catalog.pins.rules import PinnedDefinition
from tidegate.config.addresses import Remote
from tidegate.config.limits import Limits
from tidegate.config.servers import ServerConfig
from tidegate.core.call import Caller, ClientTraits
from tidegate.core.principal import person_of
from tidegate.core.tasks import TaskSet, wait_until_set
from tidegate.core.text import printable, redact, shorten
from tidegate.core.wire.codec import Object
from tidegate.security import scan
from tidegate.security.filters.chain import FilterChain
from tidegate.security.filters.message import Outbound
from tidegate.security.filters.server_output import ServerOutput
from tidegate.store.errors import DatabaseError
from tidegate.upstream.accounts.credentials import AnonymousCredential, RefreshingCredential, credential_for
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.client.dialer import Dialer
from tidegate.upstream.client.handshake import server_info_text
from tidegate.upstream.deps import UpstreamDeps
from tidegate.upstream.dispatch import Dispatcher
from tidegate.upstream.errors import (
    FailureCode,
    StaleConnection,
    TimedOut,
    Unavailable,
    UpstreamError,
    unavailable_error,
)
from tidegate.upstream.health import Health, HealthState, still_listing_message, with_catalog_details
from tidegate.upstream.instance import Instance
from tidegate.upstream.lists.fetcher import ListFetcher
from tidegate.upstream.lists.list_cache import EMPTY_CATALOG, ListCache
from tidegate.upstream.notification_hub import ClientStream
from tidegate.upstream.per_user import PerUserUpstreams
from tidegate.upstream.pool import SHARED_SCOPE, SPARE_SCOPE, InstancePool

_HANDSHAKE_WAIT_SECONDS = 3.0
_LIST_WAIT_SECONDS = 3.0
_BACKGROUND_REFRESH_SECONDS = 60.0
_MAX_ERROR_CHARS = 300


class Upstream:
    def __init__(
        self,
        config: ServerConfig,
        limits: Limits,
        deps: UpstreamDeps,
        on_health: Callable[["Upstream"], None],
        person: str | None = None,
    ) -> None:
        """With a person, it is the server as their own account sees it."""
        self.launch = config.restart_key
        chain = FilterChain(config, deps.secrets)
        self.credential = credential_for(config, deps.account_index, person, chain.set_tokens)
        self.config = self._with_token_secrets(config)
        self.per_user: PerUserUpstreams | None = None
        if config.account and person is None and isinstance(self.credential, AnonymousCredential):
            self.per_user = PerUserUpstreams(deps.account_index, config.name, config.account, self._create_for_person)
        self._limits, self._deps, self._person = limits, deps, person
        self.name = config.name
        self.uri_label = uri_label(config)
        self.max_name = limits.max_name
        self.dialer = Dialer(self.config, limits.max_message, deps.launcher, self.credential)
        self.capabilities: Object = {}
        self.catalog_builder = CatalogBuilder(
            config, limits.max_name, deps.pins, chain, person, self._observe_new_instance
        )
        self.output: ServerOutput = ServerOutput(
            config.name, chain, deps.taint_tracker, lambda: self.catalog_builder.labeller.non_tool_labels
        )
        self._observed_instructions: dict[ClientTraits, ObservedList] = {}
        self._pin_tasks = TaskSet()
        self._is_closing = False
        self.startup_done = False
        """Whether it has started or failed, once."""
        self._notification_hub = deps.notification_hub
        self._on_health = on_health
        self._pool = InstancePool(self)
        self.dispatcher = Dispatcher(self, self._pool, deps.suspended_calls)
        self._list_errors: dict[str, str] = {}
        self.revision: str | None = None
        self.problem: str | None = None
        self.failure: FailureCode | None = None
        self.description = ""
        """What it says that it is. That is not pinned, so no model may be shown it."""
        self._first_attempt_done = asyncio.Event()
        self._list_cache = ListCache(self.catalog_builder)

    @property
    def state(self) -> HealthState:
        if self.problem and self.needs_sign_in:
            return "personal"
        return "failed" if self.problem else "ready" if self.startup_done else "starting"

    @property
    def is_busy(self) -> bool:
        per_user = self.per_user or ()
        return any(one.active_calls for one in self._pool) or any(one.is_busy for one in per_user)

    @property
    def is_inactive(self) -> bool:
        return self.revision is None or not any(self._pool)

    @property
    def needs_sign_in(self) -> bool:
        return self.credential is not None and self.credential.needs_sign_in

    def instructions(self, traits: ClientTraits | None = None) -> PinnedDefinition:
        """Until such a client has had an instance, it gets those of the first."""
        own = traits and self._observed_instructions.get(handshake_profile(self._pool.effective_profile(traits)))
        return self.catalog_builder.instructions(own or next(iter(self._observed_instructions.values()), None))

    def for_caller(self, caller: Caller) -> "Upstream":
        """The one to ask on this caller's behalf."""
        return (self.per_user.for_caller(caller) or self) if self.per_user else self

    def reconfigure(self, config: ServerConfig, max_name: int) -> None:
        """For what can change while its processes run."""
        list_settings = [one.catalog_key for one in (self.config, config)]
        if list_settings[0] != list_settings[1] or max_name != self.max_name:
            self.catalog_builder.configure(config, max_name)
        self.config = self._with_token_secrets(config)
        self.max_name, self.uri_label = max_name, uri_label(config)
        for tenant in self.per_user or ():
            tenant.reconfigure(config, max_name)
        self._rebuild_catalogs()

    def on_pins_changed(self, *, own_pins_changed: bool) -> None:
        for tenant in self.per_user or ():
            tenant.on_pins_changed(own_pins_changed=own_pins_changed)
        if own_pins_changed or self._list_cache.has_mentions:
            for kind in self._rebuild_catalogs():
                self._notify_list_changed(kind, lambda who: True)

    def start(self, traits: ClientTraits, list_wait: float) -> None:
        self._first_instance = self._pool.start_spare(traits, list_wait)
        self._handshake_deadline = time.monotonic() + _HANDSHAKE_WAIT_SECONDS

    async def wait_for_startup(self) -> None:
        await self._first_attempt_done.wait()
        deadline = time.monotonic() + _LIST_WAIT_SECONDS
        for fetcher in self._first_instance.all_fetchers():
            await fetcher.wait_for_update(deadline)
            await fetcher.wait_for_build()
            if fetcher.kind is ListKind.TOOLS and not (fetcher.catalog or fetcher.up_to_date.is_set() or self.problem):
                self.problem, self.failure = (still_listing_message(fetcher.kind), FailureCode.STILL_LISTING)
        await self._pin_tasks.wait(_LIST_WAIT_SECONDS)
        self.startup_done = True
        self._on_health(self)

    async def wait_for_handshake(self) -> None:
        await self._wait_for_first_attempt(self._handshake_deadline)
        if not self._observed_instructions:
            await self._pin_tasks.wait(_HANDSHAKE_WAIT_SECONDS)

    async def get_catalog(self, caller: Caller, kind: ListKind) -> Catalog:
        """The caller's list, from memory. Only a list that is just arriving is waited for."""
        await self._wait_for_first_attempt(self._first_instance.list_deadline)
        if self.revision is None:
            self._first_instance.supervisor.skip_backoff()
            return EMPTY_CATALOG
        instance = self._pool.assign_existing(caller)
        has_cached = self._list_cache.get(self._pool.effective_profile(caller.traits), kind)
        if instance is None and (isinstance(self.config.address, Remote) or not has_cached):
            with suppress(Unavailable):
                instance = self._pool.for_caller(caller)
        if instance:
            fetcher = instance.fetchers_for(caller.traits)[kind]
            await fetcher.wait_for_update(instance.list_deadline if fetcher.catalog is None else 0)
            await fetcher.ensure_fresh()
        return self.cached_catalog(caller, kind)

    def cached_catalog(self, caller: Caller, kind: ListKind) -> Catalog:
        instance = self._pool.assigned_to(caller)
        if instance and (own := instance.fetchers_for(caller.traits)[kind].catalog):
            return own
        cached = self._list_cache.get(self._pool.effective_profile(caller.traits), kind)
        return cached or self._list_cache.first(kind)

    async def find_entry(self, caller: Caller, kind: ListKind, name: str) -> CatalogEntry | None:
        """Look a name up in the list of the very instance that would be called."""
        instance = self._pool.assigned_to(caller) or await self.instance_for(caller)
        fetcher = instance.fetchers_for(caller.traits)[kind]
        if fetcher.catalog is None:
            await instance.wait_for_list(fetcher)
        elif not fetcher.up_to_date.is_set():
            await fetcher.wait_for_update()
        if (item := _lookup_entry(fetcher, caller, name)) is None:
            fetcher.refresh_on_miss()
            await fetcher.wait_for_update()
            item = _lookup_entry(fetcher, caller, name)
        return item

    async def observe_lists(self, instance: Instance, traits: ClientTraits) -> list[ObservedList]:
        """All that is pinned of what an instance shows such a client."""
        text = (await instance.get_connection()).instructions
        found = [await self.catalog_builder.pin_instructions(instance.traits, text)]
        for kind in (ListKind.TOOLS, ListKind.PROMPTS):
            await instance.wait_for_list(fetcher := instance.fetchers_for(traits)[kind])
            if fetcher.observed is None:
                raise unavailable_error(fetcher.error or still_listing_message(fetcher.kind))
            found.append(fetcher.observed)
        return found

    def remaining_ttl(self, caller: Caller, kind: ListKind) -> float:
        """The seconds for which the server says that the caller's list still holds."""
        instance = self._pool.assigned_to(caller)
        deadline = instance.fetchers_for(caller.traits)[kind].fresh_until if instance else 0
        return max(deadline - time.monotonic(), 0)

    def notify_roots_changed(self, caller: Caller) -> None:
        if instance := self._pool.assigned_to(caller):
            instance.notify_roots_changed()

    def housekeep(self) -> None:
        if self.per_user:
            self.per_user.housekeep(self.config.idle_timeout)
        if self.revision is None:
            return  # It goes on trying, so that clients hear when it is there.
        self._pool.stop_idle(self._notification_hub.streams_for)
        for instance in self._pool:
            for fetcher in instance.all_fetchers():
                fetcher.refresh_if_stale(_BACKGROUND_REFRESH_SECONDS)

    async def close(self) -> None:
        self._is_closing = True
        self._first_attempt_done.set()
        await self._pin_tasks.drain(timeout=1)
        await asyncio.gather(self._pool.close(), *([self.per_user.close()] if self.per_user else ()))
        await self.output.close()

    @property
    def processes(self) -> int:
        """Or sessions, with a remote server."""
        return len(list(self._pool))

    def describe_error(self, error: UpstreamError) -> str:
        # Cut only afterwards: half a secret would not be recognised.
        message = redact(str(error), self.config.secrets)[: scan.MAX_INLINE_BYTES]
        message = self.output.chain.apply(Outbound.ERROR, message)
        return printable(shorten(message, _MAX_ERROR_CHARS))

    def counts(self) -> dict[str, int]:
        return {kind.value: len(self._list_cache.first(kind).by_name) for kind in ListKind}

    def health(self) -> Health:
        is_healthy = self.startup_done and not self.problem
        output = () if is_healthy else tuple(self.dialer.output.lines())
        health = Health(self.name, self.state, self.revision, problem=self.problem, failure=self.failure, output=output)
        health = replace(health, withheld=self._list_errors, known_as=self.catalog_builder.labeller.known_as)
        catalogs = {kind: self._list_cache.first(kind) for kind in ListKind}
        return with_catalog_details(health, self.config, catalogs, self.instructions())

    # Its calls and instances use what follows.

    async def instance_for(self, caller: Caller) -> Instance:
        # Until the server has come up once, one instance does the trying for everybody.
        if self.revision is None:
            await self._first_instance.get_connection()
        return self._pool.for_caller(caller)

    def client_streams(self, instance: Instance) -> list[ClientStream]:
        return [
            client_stream
            for principal, traits in self._pool.users(instance)
            for client_stream in self._notification_hub.streams_for(principal)
            if client_stream.caller.traits == traits and client_stream.caller.server in (None, self.name)
        ]

    def report_reachability(self, error: UpstreamError | None) -> None:
        self._set_problem(error)

    def on_connected(self, instance: Instance, connection: UpstreamConnection) -> None:
        if not self._pool.may_be_shared(instance):
            connection.end(StaleConnection("has begun to keep sessions"))
            self._pool.stop(instance)
        self.revision = connection.revision
        self.capabilities = connection.server_capabilities
        self.description = server_info_text(connection.handshake_result)
        self._pin_tasks.spawn(self._pin_instructions(instance.traits, connection.instructions))
        self._first_attempt_done.set()

    def on_failure(self, instance: Instance, error: UpstreamError) -> None:
        self._first_attempt_done.set()
        if not isinstance(error, StaleConnection) or instance.supervisor.failures > 1:
            self._set_problem(error)

    def on_list_fetched(self, instance: Instance, fetcher: ListFetcher, has_changed: bool) -> None:
        kind, catalog = fetcher.kind, fetcher.catalog
        error = fetcher.error
        # A server with one thread lists nothing while it is at work.
        is_passing = isinstance(error, StaleConnection) or (isinstance(error, TimedOut) and instance.active_calls)
        if not is_passing and kind is not ListKind.TOOLS:
            if error:
                self._list_errors[f"its {kind}"] = f"it {self.describe_error(error)}"
            else:
                self._list_errors.pop(f"its {kind}", None)
        cache_changed = catalog and instance.is_pristine and self._list_cache.put(instance.traits, fetcher)
        if cache_changed and fetcher.is_first_fetch:
            self._notify_list_changed(kind, lambda who: self._pool.assigned_to(who) in (None, instance))
        if not is_passing and kind is ListKind.TOOLS:
            self._set_problem(error)
        is_late = catalog and catalog.by_name and self._missed_list_deadline(instance)
        if catalog and has_changed and (not fetcher.is_first_fetch or is_late):
            self._notify_list_changed(kind, lambda who: self._serves_caller(instance, who))

    async def _pin_instructions(self, traits: ClientTraits, text: str) -> None:
        with suppress(DatabaseError):  # Its lists fail too, and say so.
            self._observed_instructions[handshake_profile(traits)] = await self.catalog_builder.pin_instructions(
                traits, text
            )

    async def _observe_new_instance(self, traits: ClientTraits) -> None:
        with suppress(UpstreamError), self._pool.temporary(traits) as instance:
            await self.observe_lists(instance, traits)

    def _rebuild_catalogs(self) -> set[ListKind]:
        fetchers = [fetcher for instance in self._pool for fetcher in instance.all_fetchers()]
        return {fetcher.kind for fetcher in fetchers if fetcher.rebuild()} | self._list_cache.rebuild()

    def _notify_list_changed(self, kind: ListKind, predicate: Callable[[Caller], bool]) -> None:
        def should_notify(caller: Caller) -> bool:
            return self._person in (None, person_of(caller.principal.user)) and predicate(caller)

        self._notification_hub.notify_changed(self.name, kind.changed_method, should_notify)

    def _create_for_person(self, person: str) -> "Upstream":
        limits = replace(self._limits, max_name=self.max_name)
        return Upstream(self.config, limits, self._deps, lambda _: None, person)

    def _with_token_secrets(self, config: ServerConfig) -> ServerConfig:
        if isinstance(self.credential, RefreshingCredential):
            return replace(config, secrets=self.credential.secrets)
        return config

    def _missed_list_deadline(self, instance: Instance) -> bool:
        return time.monotonic() > instance.list_deadline or instance.supervisor.failures > 0

    def _serves_caller(self, instance: Instance, caller: Caller) -> bool:
        routed = self._pool.assigned_to(caller)
        return routed is instance or (routed is None and instance.scope in (SPARE_SCOPE, SHARED_SCOPE))

    def _set_problem(self, error: UpstreamError | None) -> None:
        problem, self.failure = (self.describe_error(error), error.code) if error else (None, None)
        if problem != self.problem:
            self.problem = problem
            if self.startup_done and not self._is_closing:
                self._on_health(self)

    async def _wait_for_first_attempt(self, deadline: float) -> None:
        if not self._first_attempt_done.is_set() and deadline > time.monotonic():
            await wait_until_set(self._first_attempt_done, deadline - time.monotonic())


def _lookup_entry(fetcher: ListFetcher, caller: Caller, name: str) -> CatalogEntry | None:
    if fetcher.catalog is None:
        raise unavailable_error(fetcher.error or still_listing_message(fetcher.kind))
    return (fetcher.catalog.by_name if caller.server else fetcher.catalog.by_public_name).get(name)
