"""One process or session of a server, with the lists that it gave."""

import asyncio
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from tidegate.catalog.builder import CatalogBuilder
from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.config.addresses import Remote
from tidegate.config.servers import ServerConfig
from tidegate.core.call import ClientTraits
from tidegate.core.tasks import TaskSet
from tidegate.core.wire import capabilities, jsonrpc, questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import MODERN, Era
from tidegate.security.filters.server_output import ServerOutput
from tidegate.upstream.client import responses
from tidegate.upstream.client.call_encoder import CallEncoder
from tidegate.upstream.client.connection import Timeouts, UpstreamConnection
from tidegate.upstream.client.dialer import Dialer
from tidegate.upstream.client.pending_call import PendingCall
from tidegate.upstream.client.supervisor import ConnectionSupervisor
from tidegate.upstream.errors import Disconnected, StaleConnection, TimedOut, UpstreamError
from tidegate.upstream.lists.fetcher import ListFetcher
from tidegate.upstream.lists.resource_cache import ResourceCache
from tidegate.upstream.lists.subscriptions import InstanceSubscriptions, Subscriber
from tidegate.upstream.notification_hub import ClientStream
from tidegate.upstream.questions.attribution import RequestAttributor
from tidegate.upstream.questions.principal_lock import PrincipalLock
from tidegate.upstream.questions.suspended_calls import ResumableCall

_MIN_CONNECT_TIMEOUT = 30.0
_MIN_PING_TIMEOUT = 5.0
_MAX_CLIENT_PROFILES = 32
_LEGACY = Era.LEGACY
"""Before Python 3.12, looking a member up costs as much as a call."""


class InstanceOwner(Protocol):
    config: ServerConfig
    dialer: Dialer
    catalog_builder: CatalogBuilder
    output: ServerOutput

    def client_streams(self, instance: "Instance") -> list[ClientStream]: ...

    def on_connected(self, instance: "Instance", connection: UpstreamConnection) -> None: ...

    def on_failure(self, instance: "Instance", error: UpstreamError) -> None: ...

    def on_list_fetched(self, instance: "Instance", fetcher: ListFetcher, has_changed: bool) -> None: ...


class Instance:
    def __init__(self, owner: InstanceOwner, scope: Hashable, traits: ClientTraits, list_wait: float) -> None:
        self.scope = scope
        """Who may use it."""
        self.traits = traits
        """Once it has started, the era is the one in use."""
        self.used_at = time.monotonic()
        self.list_deadline = self.used_at + list_wait
        """Until when a caller's list is held back for this instance's first one."""
        self.active_calls = 0
        self.is_pristine = True
        self.principal_lock = PrincipalLock()
        self.resource_cache = ResourceCache()
        self.attributor = RequestAttributor(partial(owner.client_streams, self), owner.output)
        self._owner = owner
        self._timeouts = Timeouts(owner.config.timeout, owner.config.max_timeout)
        self._fetchers: dict[bytes, dict[ListKind, ListFetcher]] = {}
        self._background = TaskSet()
        self._encoder = CallEncoder(self._timeouts, self.get_connection, self._background)
        self._pinged_for_roots = False
        self.subscriptions = InstanceSubscriptions(self._background, self._invalidate_caches)
        self.supervisor = ConnectionSupervisor(
            lambda: owner.dialer.connect(self.traits, self._new_connection),
            self._on_connected,
            self._on_failure,
            retries_on_demand=isinstance(owner.config.address, Remote),
        )
        self.fetchers_for(traits)

    @property
    def is_in_use(self) -> bool:
        return bool(self.active_calls or self.subscriptions)

    @property
    def asks_during_calls(self) -> bool:
        """A modern server ends a request to ask, unless it has made a task of it."""
        connection = self.supervisor.connection
        is_modern = connection is not None and connection.revision == MODERN
        return not (connection and is_modern) or capabilities.has_tasks(connection.server_capabilities)

    async def run(self) -> None:
        try:
            await self.supervisor.run()
        finally:
            self._fail_fetchers(StaleConnection("was stopped"))
            await self._background.cancel()

    async def get_connection(self) -> UpstreamConnection:
        return await self.supervisor.get_connection(max(self._timeouts.idle, _MIN_CONNECT_TIMEOUT))

    async def wait_for_list(self, fetcher: ListFetcher) -> None:
        """Wait for a list that a call cannot do without."""
        with self.in_use():
            await self.get_connection()
            fetcher.refresh_on_miss()
            await fetcher.wait_for_update(time.monotonic() + self._timeouts.idle)

    def client_caps_for(self, traits: ClientTraits) -> bytes:
        """What the server knows of a caller's capabilities."""
        era, session_caps = self.traits
        if era is _LEGACY:
            return session_caps
        return capabilities.narrowed(traits.capabilities, self._owner.config.may_ask, era)

    def fetchers_for(self, traits: ClientTraits) -> dict[ListKind, ListFetcher]:
        client_caps = self.client_caps_for(traits)
        fetchers = self._fetchers.get(client_caps)
        if fetchers is None:
            if len(self._fetchers) >= _MAX_CLIENT_PROFILES:
                del self._fetchers[list(self._fetchers)[1]]
            fetchers = self._fetchers[client_caps] = {
                kind: ListFetcher(
                    kind, client_caps, self._owner.catalog_builder, self._on_list_fetched, self._background
                )
                for kind in ListKind
            }
            if connection := self.supervisor.connection:
                self.list_deadline = max(self.list_deadline, time.monotonic() + 2)
                for fetcher in fetchers.values():
                    fetcher.attach(connection)
        return fetchers

    def all_fetchers(self) -> list[ListFetcher]:
        return [fetcher for fetchers in self._fetchers.values() for fetcher in fetchers.values()]

    async def send(self, pending_call: PendingCall, params: Object, item: CatalogEntry | None) -> Any:
        self.active_calls += 1
        connection, running_calls = self.supervisor.connection, self.attributor.running_calls
        try:
            if connection is None or connection.ended.done():
                connection = await self.get_connection()
            is_modern = connection.revision == MODERN
            if not is_modern and isinstance(pending_call, ResumableCall):
                await self._supply_roots(connection, pending_call)
            self.is_pristine = False
            running_calls[pending_call], pending_call.output = None, self._owner.output
            if is_modern:
                client_caps = self.client_caps_for(pending_call.call.caller.traits)
                result = await self._encoder.send_modern(connection, pending_call, params, item, client_caps)
            else:
                result = await self._encoder.send_legacy(connection, pending_call, params, item)
        except StaleConnection as error:
            if connection:
                connection.end(error)
            raise
        except RpcError as error:
            for link in questions.links_in(error):
                self.attributor.record_url_elicitation(pending_call, link["params"])
            raise
        except (asyncio.CancelledError, TimedOut) as error:
            if pending_call in running_calls:
                self.attributor.record_abandoned(pending_call, self._timeouts.idle)
            if connection and isinstance(error, TimedOut):
                self._background.spawn(self._disconnect_if_hung(connection))
            raise
        finally:
            running_calls.pop(pending_call, None)
            self.active_calls -= 1
            self.used_at = time.monotonic()
        self.supervisor.failures = 0
        self.attributor.record_finished(pending_call)
        return result

    async def subscribe(self, uri: str, subscriber: Subscriber) -> None:
        with self.in_use():
            connection = await self.get_connection()
            try:
                await self.subscriptions.add(uri, subscriber)
            except StaleConnection as error:
                connection.end(error)
                raise
        self.resource_cache.invalidate(uri)

    def notify_roots_changed(self) -> None:
        roots = capabilities.parsed(self.traits.capabilities).get("roots", {})
        connection = self.supervisor.connection
        should_notify = self.attributor.is_private and roots.get("listChanged")
        if should_notify and connection and connection.era is Era.LEGACY:
            connection.send_nowait(jsonrpc.notification("notifications/roots/list_changed"))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.active_calls += 1
        try:
            yield
        finally:
            self.active_calls -= 1
            self.used_at = time.monotonic()

    async def _supply_roots(self, connection: UpstreamConnection, resumable: ResumableCall) -> None:
        if "roots" not in capabilities.parsed(self.traits.capabilities):
            return
        roots = self.attributor.roots
        if roots.has_expired and self.is_pristine:
            roots.has_expired = False
            raise StaleConnection("stopped waiting for its roots")  # A new session asks again.
        if not self._pinged_for_roots:
            with suppress(RpcError):
                await responses.await_preflight(connection.request("ping", {}, self._timeouts))
            self._pinged_for_roots = True
        await roots.supply(resumable)

    async def _disconnect_if_hung(self, connection: UpstreamConnection) -> None:
        """A process whose one thread is stuck would otherwise fail every call from now on."""
        if isinstance(self._owner.config.address, Remote):
            return
        method = "server/discover" if connection.revision == MODERN else "ping"
        timeouts = Timeouts.fixed(max(self._timeouts.idle, _MIN_PING_TIMEOUT))
        received_before = connection.messages_received
        try:
            with suppress(RpcError):
                await connection.request(method, {}, timeouts)
        except UpstreamError as error:
            if isinstance(error, TimedOut) and connection.messages_received == received_before:
                connection.end(Disconnected("stopped answering"))

    def _new_connection(self) -> UpstreamConnection:
        return UpstreamConnection(self._on_notification, self.attributor.route_question)

    def _on_connected(self, connection: UpstreamConnection) -> None:
        self.traits = self.traits._replace(era=connection.era)
        self._pinged_for_roots = False
        self.resource_cache.invalidate()
        self.subscriptions.attach(connection)  # First, so that no change slips in after the lists.
        for fetcher in self.all_fetchers():
            fetcher.attach(connection)
        self._owner.on_connected(self, connection)

    def _on_failure(self, error: UpstreamError) -> None:
        self.subscriptions.detach()
        self._fail_fetchers(error)
        self._owner.on_failure(self, error)

    def _on_list_fetched(self, fetcher: ListFetcher, has_changed: bool) -> None:
        self._owner.on_list_fetched(self, fetcher, has_changed)

    def _on_notification(self, method: str, params: Object, pending_call: PendingCall | None) -> None:
        if method in (ListKind.RESOURCES.changed_method, "notifications/resources/updated"):
            self.resource_cache.invalidate(params.get("uri"))
        if method.endswith("/list_changed"):
            for fetcher in self.all_fetchers():
                if method == fetcher.kind.changed_method:
                    fetcher.invalidate()
        else:
            self.subscriptions.handle_notification(method, params)
            self.attributor.route_notification(method, params, pending_call)

    def _invalidate_caches(self) -> None:
        self.resource_cache.invalidate()
        for fetcher in self.all_fetchers():
            fetcher.fresh_until = 0
            fetcher.refresh_if_stale(max_age=0)

    def _fail_fetchers(self, error: UpstreamError) -> None:
        for fetcher in self.all_fetchers():
            fetcher.fail(error)
