"""One process or session of a server, with the lists that it gave."""

import asyncio
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from tidegate.catalog.kinds import Kind
from tidegate.catalog.shelf import Item
from tidegate.catalog.stock import Stock
from tidegate.config.model import Remote, ServerConfig
from tidegate.core.background import Background
from tidegate.core.call import Traits
from tidegate.outbound.output import ServerOutput
from tidegate.upstream import answers
from tidegate.upstream.connection import Connection
from tidegate.upstream.conversation import Conversation
from tidegate.upstream.dialer import Dialer
from tidegate.upstream.errors import Disconnected, Stale, TimedOut, UpstreamError
from tidegate.upstream.exchange import Patience
from tidegate.upstream.lists import LiveList
from tidegate.upstream.party import Party
from tidegate.upstream.reads import Reads
from tidegate.upstream.sending import Sender
from tidegate.upstream.subscriptions import Subscriber, Subscriptions
from tidegate.upstream.supervisor import Supervisor
from tidegate.upstream.switchboard import Switchboard
from tidegate.upstream.turns import Turns
from tidegate.upstream.watchers import Watcher
from tidegate.wire import capabilities, jsonrpc, questions
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError
from tidegate.wire.revisions import MODERN, Era

_SHORTEST_WAIT_FOR_A_START = 30.0
_SHORTEST_WAIT_FOR_A_SIGN = 5.0
_MAX_KINDS_OF_CLIENT = 32
_LEGACY = Era.LEGACY
"""Before Python 3.12, looking a member up costs as much as a call."""


class Owner(Protocol):
    config: ServerConfig
    dialer: Dialer
    stock: Stock
    output: ServerOutput

    def streams_to(self, instance: "Instance") -> list[Watcher]: ...

    def take_start(self, instance: "Instance", connection: Connection) -> None: ...

    def take_failure(self, instance: "Instance", error: UpstreamError) -> None: ...

    def take_list(self, instance: "Instance", fetched: LiveList, has_changed: bool) -> None: ...


class Instance:
    def __init__(self, owner: Owner, scope: Hashable, traits: Traits, awaited_for: float) -> None:
        self.scope = scope
        """Who may use it."""
        self.traits = traits
        """Once it has started, the era is the one in use."""
        self.used_at = time.monotonic()
        self.awaited_until = self.used_at + awaited_for
        """Until when a caller's list is held back for this instance's first one."""
        self.calls = 0
        self.is_untouched = True
        self.turns = Turns()
        self.reads = Reads()
        self.switchboard = Switchboard(partial(owner.streams_to, self), owner.output)
        self._owner = owner
        self._patience = Patience(owner.config.timeout, owner.config.max_timeout)
        self._lists: dict[bytes, dict[Kind, LiveList]] = {}
        self._background = Background()
        self._sender = Sender(self._patience, self.connected, self._background)
        self._has_had_time_to_ask = False
        self.subscriptions = Subscriptions(self._background, self._recheck)
        self.supervisor = Supervisor(
            lambda: owner.dialer.connect(self.traits, self._new_connection),
            self._take_connection,
            self._take_failure,
            retries_on_demand=isinstance(owner.config.address, Remote),
        )
        self.lists(traits)

    @property
    def is_in_use(self) -> bool:
        return bool(self.calls or self.subscriptions)

    @property
    def asks_during_calls(self) -> bool:
        """A modern server ends a request to ask, unless it has made a task of it."""
        connection = self.supervisor.connection
        is_modern = connection is not None and connection.revision == MODERN
        return not (connection and is_modern) or capabilities.has_tasks(connection.offers)

    async def run(self) -> None:
        try:
            await self.supervisor.run()
        finally:
            self._fail_lists(Stale("was stopped"))
            await self._background.cancel()

    async def connected(self) -> Connection:
        return await self.supervisor.connected(
            max(self._patience.silence, _SHORTEST_WAIT_FOR_A_START)
        )

    async def first_list(self, live: LiveList) -> None:
        """Wait for a list that a call cannot do without."""
        with self.in_use():
            await self.connected()
            live.look_again()
            await live.caught_up(time.monotonic() + self._patience.silence)

    def told_of(self, traits: Traits) -> bytes:
        """What the server knows of a caller's capabilities."""
        era, own = self.traits
        if era is _LEGACY:
            return own
        return capabilities.narrowed(traits.capabilities, self._owner.config.may_ask, era)

    def lists(self, traits: Traits) -> dict[Kind, LiveList]:
        told = self.told_of(traits)
        lists = self._lists.get(told)
        if lists is None:
            if len(self._lists) >= _MAX_KINDS_OF_CLIENT:
                del self._lists[list(self._lists)[1]]
            lists = self._lists[told] = {
                kind: LiveList(kind, told, self._owner.stock, self._take_list, self._background)
                for kind in Kind
            }
            if connection := self.supervisor.connection:
                self.awaited_until = max(self.awaited_until, time.monotonic() + 2)
                for live in lists.values():
                    live.follow(connection)
        return lists

    def all_lists(self) -> list[LiveList]:
        return [live for lists in self._lists.values() for live in lists.values()]

    async def send(self, party: Party, params: Object, item: Item | None) -> Any:
        self.calls += 1
        connection, parties = self.supervisor.connection, self.switchboard.parties
        try:
            if connection is None or connection.ended.done():
                connection = await self.connected()
            is_modern = connection.revision == MODERN
            if not is_modern and isinstance(party, Conversation):
                await self._supply_roots(connection, party)
            self.is_untouched = False
            parties[party], party.output = None, self._owner.output
            if is_modern:
                told = self.told_of(party.call.caller.traits)
                result = await self._sender.modern(connection, party, params, item, told)
            else:
                result = await self._sender.legacy(connection, party, params, item)
        except Stale as error:
            if connection:
                connection.end(error)
            raise
        except RpcError as error:
            for link in questions.links_in(error):
                self.switchboard.note_link(party, link["params"])
            raise
        except (asyncio.CancelledError, TimedOut) as error:
            if party in parties:
                self.switchboard.note_abandoned(party, self._patience.silence)
            if connection and isinstance(error, TimedOut):
                self._background.spawn(self._end_if_hung(connection))
            raise
        finally:
            parties.pop(party, None)
            self.calls -= 1
            self.used_at = time.monotonic()
        self.supervisor.failures = 0
        self.switchboard.note_finished(party)
        return result

    async def subscribe(self, uri: str, subscriber: Subscriber) -> None:
        with self.in_use():
            connection = await self.connected()
            try:
                await self.subscriptions.add(uri, subscriber)
            except Stale as error:
                connection.end(error)
                raise
        self.reads.forget(uri)

    def tell_of_new_roots(self) -> None:
        roots = capabilities.parsed(self.traits.capabilities).get("roots", {})
        connection = self.supervisor.connection
        is_wanted = self.switchboard.is_private and roots.get("listChanged")
        if is_wanted and connection and connection.era is Era.LEGACY:
            connection.tell(jsonrpc.notification("notifications/roots/list_changed"))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            self.used_at = time.monotonic()

    async def _supply_roots(self, connection: Connection, conversation: Conversation) -> None:
        if "roots" not in capabilities.parsed(self.traits.capabilities):
            return
        roots = self.switchboard.roots
        if roots.has_lapsed and self.is_untouched:
            roots.has_lapsed = False
            raise Stale("stopped waiting for its roots")  # A new session asks again.
        if not self._has_had_time_to_ask:
            with suppress(RpcError):
                await answers.unsent_if_failed(connection.request("ping", {}, self._patience))
            self._has_had_time_to_ask = True
        await roots.supply(conversation)

    async def _end_if_hung(self, connection: Connection) -> None:
        """A process whose one thread is stuck would otherwise fail every call from now on."""
        if isinstance(self._owner.config.address, Remote):
            return
        method = "server/discover" if connection.revision == MODERN else "ping"
        patience = Patience.of(max(self._patience.silence, _SHORTEST_WAIT_FOR_A_SIGN))
        heard = connection.messages
        try:
            with suppress(RpcError):
                await connection.request(method, {}, patience)
        except UpstreamError as error:
            if isinstance(error, TimedOut) and connection.messages == heard:
                connection.end(Disconnected("stopped answering"))

    def _new_connection(self) -> Connection:
        return Connection(self._take_notification, self.switchboard.take_question)

    def _take_connection(self, connection: Connection) -> None:
        self.traits = self.traits._replace(era=connection.era)
        self._has_had_time_to_ask = False
        self.reads.forget()
        self.subscriptions.follow(connection)  # First, so that no change slips in after the lists.
        for live in self.all_lists():
            live.follow(connection)
        self._owner.take_start(self, connection)

    def _take_failure(self, error: UpstreamError) -> None:
        self.subscriptions.stop_following()
        self._fail_lists(error)
        self._owner.take_failure(self, error)

    def _take_list(self, fetched: LiveList, has_changed: bool) -> None:
        self._owner.take_list(self, fetched, has_changed)

    def _take_notification(self, method: str, params: Object, party: Party | None) -> None:
        if method in (Kind.RESOURCES.changed, "notifications/resources/updated"):
            self.reads.forget(params.get("uri"))
        if method.endswith("/list_changed"):
            for live in self.all_lists():
                if method == live.kind.changed:
                    live.take_notice()
        else:
            self.subscriptions.take_notification(method, params)
            self.switchboard.take_notification(method, params, party)

    def _recheck(self) -> None:
        self.reads.forget()
        for live in self.all_lists():
            live.fresh_until = 0
            live.refresh_if_stale(life=0)

    def _fail_lists(self, error: UpstreamError) -> None:
        for live in self.all_lists():
            live.fail(error)
