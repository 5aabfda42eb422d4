"""A session whose stateful calls, lists and stream are served by its home, whichever replica its client reaches."""

import asyncio
import secrets
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from tidegate.catalog.kinds import ListKind
from tidegate.core.call import Call, Notify
from tidegate.core.errors import UserError
from tidegate.core.tasks import wait_until_set
from tidegate.core.verdict import CallDenied
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object
from tidegate.core.wire.downgrade import downgrade
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.endpoint.replicas.affinity import Affinity, Home
from tidegate.endpoint.replicas.client_stream import RelayedStream
from tidegate.endpoint.replicas.codec import unwrap_result
from tidegate.endpoint.replicas.session import SESSION_TOPIC, ReplicatedSession
from tidegate.endpoint.session.channel import ClientChannel
from tidegate.pipeline.errors import denial_result
from tidegate.store.cluster.rpc import ReplicaUnreachable

HOME_VERBS = ("call", "stream")
"""The messages that only a session's home answers. Any other replica replies None, and has then done nothing."""

_FEED_TIMEOUT, _FEED_RETRY_SECONDS = 2.0, 1.0
_FEED_PING_INTERVAL = 5.0
"""Longer than a call's, since thousands of streams may be open for days."""


class StickySession(ReplicatedSession):
    """A `ReplicatedSession` with affinity.

    Once it has a home, the copy there feeds the stream as if the client were connected to it. The copy that has the
    client's connection only passes the messages on.
    """

    affinity: Affinity
    _client_stream: RelayedStream | None = None

    @cached_property
    def home(self) -> Home:
        announce = partial(self._rpc.request_all, SESSION_TOPIC, self._replica_message("moved"))
        return Home(self.affinity, self.id, self.caller, self._on_home_moved, announce)

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self._open_stream is not None

    async def prepare_stream(self) -> None:
        """End the session's stream wherever it is, and start to feed the new one."""
        self._close_client_stream()
        stream = self._client_stream = RelayedStream(self._rpc.background, self._feed)
        try:
            await self._rpc.request_all(SESSION_TOPIC, self._replica_message("give way"))
            stream.restart_feed()
            if not await wait_until_set(stream.is_fed, _FEED_TIMEOUT):
                stream.catch_up = self._catch_up(with_lists=True)
        except BaseException:
            stream.close()
            raise

    async def run_stream(self, notify: Notify) -> None:
        if stream := self._open_stream:
            await stream.run(notify)

    def close_stream(self) -> None:
        super().close_stream()
        self._close_client_stream()

    def on_bus_gap(self) -> None:
        """Note that messages from other replicas may have been lost."""
        self.is_stale = self.home.is_stale = True
        if self.home.elsewhere:
            self._restart_feed(with_lists=True)

    async def resync(self) -> None:
        await super().resync()
        with suppress(UserError):
            await self.home.refresh()

    async def handle_replica_message(self, verb: str, content: Any, notify: Notify) -> Any:
        """Handle a message from another copy of this session.

        There are three more verbs:
        - `call`: as the home, answer a client's request, which may reach the servers that are named with it.
        - `stream`: as the home, feed the client's stream, and reply True if a newer stream replaces it.
        - `moved`: reread where the home is.
        """
        if verb == "call":
            request, servers = content
            return await self._respond_here(request, notify) if await self.home.confirm(servers) else None
        if verb == "stream":
            if await self.home.confirm([]):
                await self._serve_stream(notify, on_open=partial(notify, {}))
            return (self.home.is_here and self._can_stream) or None
        if verb == "moved":
            self.home.is_stale = True
            if self.is_busy or self.home.is_here:
                await self.resync()
            if stream := self._open_stream:  # The new home holds its first call back until the stream is fed.
                await wait_until_set(stream.is_fed, _FEED_TIMEOUT)
            return None
        if verb == "give way":
            self._close_client_stream()
        answer = await super().handle_replica_message(verb, content, notify)
        if verb == "read" and self.home.is_here:
            await self.resync()  # If the session was deleted, its processes end now.
        return answer

    async def _handle_request(self, message: Object, notify: Notify) -> Object:
        method, params = message["method"], message.get("params") or {}
        try:
            response = await self.home.route(self.caller, method, params, partial(self._send_home, message, notify))
        except CallDenied as denied:
            if "task" in params:  # The client expects a task, and not a tool's result.
                raise RpcError(INTERNAL_ERROR, denied.verdict.advice, denied.verdict.meta("")) from None
            return downgrade(method, denial_result(Call(self.caller, method, params), denied.verdict), self.revision)
        return await super()._handle_request(message, notify) if response is None else unwrap_result(response)

    async def _send_home(self, message: Object, notify: Notify, home: str, servers: list[str]) -> Any:
        # Under an id of its own, since a cancellation reaches the request at this replica, which then hangs up.
        request = self._replica_message("call", [message | {"id": secrets.token_hex(8)}, servers])
        return await self._rpc.request(home, SESSION_TOPIC, request, ClientChannel(notify, self._send_on_stream))

    def _on_home_moved(self, before: str | None) -> None:
        if not self.home.is_here:
            self._give_way()
            self._set_detached(is_detached=True)  # Whatever it has left in this replica's processes is of no more use.
        elif not self.has_stream:
            self._set_detached(is_detached=False)
        self._restart_feed(with_lists=before is not None)

    async def _feed(self, stream: RelayedStream) -> None:
        """Feed the client's stream from the home, whose processes have the news. With no home, feed it here."""
        with suppress(UserError):
            await self.home.refresh()
        while home := self.home.elsewhere:
            request = self._replica_message("stream")
            try:
                if await self._rpc.request(home, SESSION_TOPIC, request, stream.send, _FEED_PING_INTERVAL):
                    return
            except ReplicaUnreachable:
                pass
            except RpcError:
                return
            stream.catch_up = self._catch_up(with_lists=True)
            with suppress(UserError):
                await self.home.replace_if_gone(home)
            await asyncio.sleep(_FEED_RETRY_SECONDS)
        await self._serve_stream(stream.send, on_open=partial(stream.send, {}))

    def _restart_feed(self, *, with_lists: bool) -> None:
        if stream := self._open_stream:
            if stream.is_fed.is_set():
                stream.catch_up = self._catch_up(with_lists=with_lists) or stream.catch_up
            stream.restart_feed()

    def _catch_up(self, *, with_lists: bool) -> list[Object]:
        methods = dict.fromkeys(kind.changed_method for kind in ListKind if with_lists)
        updates = (jsonrpc.notification("notifications/resources/updated", {"uri": uri}) for uri in self._desired_uris)
        return [*map(jsonrpc.notification, methods), *updates]

    @property
    def _open_stream(self) -> RelayedStream | None:
        return stream if (stream := self._client_stream) and not stream.is_closed.is_set() else None

    def _close_client_stream(self) -> None:
        if self._client_stream:
            self._client_stream.close()
