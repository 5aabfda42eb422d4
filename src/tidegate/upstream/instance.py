"""One process or session of a server, with the lists that it gave."""

import asyncio
import time
from collections.abc import Hashable
from typing import Protocol

from tidegate.catalog.kinds import Kind
from tidegate.catalog.shelf import Shelver
from tidegate.config.model import Remote, ServerConfig
from tidegate.core.background import Background
from tidegate.core.call import Call, Traits
from tidegate.upstream.connection import Connection
from tidegate.upstream.dialer import Dialer
from tidegate.upstream.errors import Stale, UpstreamError
from tidegate.upstream.exchange import Patience
from tidegate.upstream.listening import listen_for_changes
from tidegate.upstream.lists import LiveList
from tidegate.upstream.supervisor import Supervisor
from tidegate.wire import routing
from tidegate.wire.codec import Object
from tidegate.wire.revisions import Era
from tidegate.wire.routing import Mirrors

_SHORTEST_WAIT_FOR_A_START = 30.0


class Owner(Protocol):
    config: ServerConfig
    max_name: int
    dialer: Dialer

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
        self._owner = owner
        self._patience = Patience(owner.config.timeout, owner.config.max_timeout)
        self._lists: dict[bytes, dict[Kind, LiveList]] = {}
        self._background = Background()
        self._listening: asyncio.Task[None] | None = None
        self.supervisor = Supervisor(
            lambda: owner.dialer.connect(self.traits, lambda: Connection(self._take_notification)),
            self._take_connection,
            self._take_failure,
            retries_on_demand=isinstance(owner.config.address, Remote),
        )
        self.lists(traits.capabilities)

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
        self.calls += 1
        try:
            await self.connected()
            live.look_again()
            await live.caught_up(time.monotonic() + self._patience.silence)
        finally:
            self.calls -= 1
            self.used_at = time.monotonic()

    def lists(self, capabilities: bytes) -> dict[Kind, LiveList]:
        lists = self._lists.get(capabilities)
        if lists is None:
            lists = self._lists[capabilities] = {
                kind: LiveList(kind, capabilities, self._take_list, self._background)
                for kind in Kind
            }
            if connection := self.supervisor.connection:
                self.awaited_until = max(self.awaited_until, time.monotonic() + 2)
                self._follow(connection, list(lists.values()))
        return lists

    def all_lists(self) -> list[LiveList]:
        return [live for lists in self._lists.values() for live in lists.values()]

    async def send(self, call: Call, params: Object, mirrors: Mirrors) -> object:
        self.calls += 1
        self.is_untouched = False
        connection = self.supervisor.connection
        try:
            if connection is None or connection.ended.done():
                connection = await self.connected()
            result = await connection.request(
                call.method,
                params,
                self._patience,
                call.caller.traits.capabilities,
                call.notify,
                _parameter_headers(call, params, mirrors) if _reads_headers(connection) else None,
            )
        except Stale as error:
            if connection:
                connection.end(error)
            raise
        finally:
            self.calls -= 1
            self.used_at = time.monotonic()
        self.supervisor.failures = 0
        return result

    def _take_connection(self, connection: Connection) -> None:
        self.traits = self.traits._replace(era=connection.era)
        self._follow(connection, self.all_lists())
        if connection.era is Era.MODERN:
            self._listening = self._background.spawn(listen_for_changes(connection, self._recheck))
        self._owner.take_start(self, connection)

    def _take_failure(self, error: UpstreamError) -> None:
        if self._listening:
            self._listening.cancel()
        self._fail_lists(error)
        self._owner.take_failure(self, error)

    def _take_list(self, fetched: LiveList, has_changed: bool) -> None:
        self._owner.take_list(self, fetched, has_changed)

    def _take_notification(self, method: str, params: Object) -> None:
        for live in self.all_lists():
            if method == live.kind.changed:
                live.take_notice()

    def _follow(self, connection: Connection, lists: list[LiveList]) -> None:
        shelver = Shelver(self._owner.config, self._owner.max_name, _reads_headers(connection))
        for live in lists:
            live.follow(connection, shelver)

    def _recheck(self) -> None:
        for live in self.all_lists():
            live.fresh_until = 0
            live.refresh_if_stale(life=0)

    def _fail_lists(self, error: UpstreamError) -> None:
        for live in self.all_lists():
            live.fail(error)


def _reads_headers(connection: Connection) -> bool:
    return connection.transport.has_streams and connection.era is Era.MODERN


def _parameter_headers(call: Call, params: Object, mirrors: Mirrors) -> dict[str, str]:
    """Those that the tool asks for are made afresh. The caller's others are passed on unread."""
    headers = {
        name: value
        for name, value in (call.headers or {}).items()
        if name not in mirrors and routing.decode_value(value) is not None
    }
    if mirrors:
        headers |= routing.parameter_headers(mirrors, params.get("arguments") or {})
    return headers
