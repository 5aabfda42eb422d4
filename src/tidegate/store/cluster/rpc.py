"""Remote procedure calls between replicas, over the message bus. A request is never sent twice."""

import asyncio
import itertools
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Notify, drop_notification
from tidegate.core.tasks import TaskSet, wait_until_set
from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError, crashed
from tidegate.store.cluster import ClusterBackend
from tidegate.store.cluster.bus import (
    BROADCAST,
    MAX_JSON_BYTES,
    REPLICA_ID_LENGTH,
    DeliveryCount,
    MessageBus,
    MessageTooLarge,
)
from tidegate.store.secret import Secret

log = logging.getLogger(__name__)

_PING_INTERVAL = 1.5
_MAX_UNANSWERED_PINGS = 3
_ORPHAN_TIMEOUT = 15.0
_BROADCAST_TIMEOUT = 2.0
_MAX_DEFERRED, _MAX_DEFERRED_BYTES, _DEFERRED_TTL = 1_000, 32_000, 60.0
_RECONNECT_GRACE = 0.5
_REPLICA_ID = re.compile(f"[0-9a-f]{{{REPLICA_ID_LENGTH}}}")
_TOO_LARGE = f"is too large to pass between replicas (over {MAX_JSON_BYTES:,} bytes)."

RpcHandler = Callable[[Any, Notify], Awaitable[Any]]
"""Returns the result, or raises `RpcError`. It is cancelled if the caller gives up or stops pinging."""


class ReplicaUnreachable(Exception):
    """A replica did not answer. `is_gone` means that the bus works, and the replica is no longer on it."""

    def __init__(self, *, may_have_received: bool, is_gone: bool = False) -> None:
        self.may_have_received = may_have_received
        self.is_gone = is_gone


@dataclass
class _OutboundRpc:
    notify: Notify
    responses: list[Object] = field(default_factory=list)
    responded: asyncio.Event = field(default_factory=asyncio.Event)
    unanswered_pings: int = 0


@dataclass
class _InboundRpc:
    task: asyncio.Task[None]
    last_ping_at: float = field(default_factory=lambda: clock.monotonic())


class ReplicaRpc:
    """Sends requests to other replicas, and answers theirs with the handler registered for each topic."""

    def __init__(self, backend: ClusterBackend, secret: Secret) -> None:
        self.bus = MessageBus(backend, secret, self._on_message)
        self.id = self.bus.id
        self.handlers: dict[str, RpcHandler] = {}
        self.background = TaskSet()
        self._deferred_count = 0
        self._request_ids = itertools.count(1)
        self._outbound: dict[int, _OutboundRpc] = {}
        self._inbound: dict[tuple[str, int], _InboundRpc] = {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self.bus.open():
            self.background.spawn(self._cancel_orphans())
            try:
                yield
            finally:
                await self.background.cancel()

    def remote_owner(self, name: object) -> str | None:
        """Return the id of the replica that owns `name`, which starts with that id, unless it is this replica."""
        found = _REPLICA_ID.match(name) if type(name) is str else None
        return found[0] if found and found[0] != self.id else None

    def send(self, topic: str, body: Any, to: str = BROADCAST) -> bool:
        """Send a request that gets no answer. Return False if it was dropped at once."""
        return self._send_frame(to, "ask", 0, [topic, body])

    def send_or_defer(self, topic: str, body: Any, to: str = BROADCAST) -> DeliveryCount | None:
        """Like `send`, for a message that somebody waits for. Raises `RpcError` if it is too large.

        While the bus is down this returns None, and a short message is kept to be sent after the reconnect.
        """
        if self.bus.is_connected:
            return self._send_request(to, 0, topic, body)
        if self._deferred_count < _MAX_DEFERRED and len(encode(body)) <= _MAX_DEFERRED_BYTES:
            self._deferred_count += 1
            self.background.spawn(self._send_after_reconnect(topic, body, to))
        return None

    async def _send_after_reconnect(self, topic: str, body: Any, to: str) -> None:
        deadline = clock.monotonic() + _DEFERRED_TTL
        while not self.bus.is_connected and clock.monotonic() < deadline:
            await asyncio.sleep(_RECONNECT_GRACE)
        await asyncio.sleep(_RECONNECT_GRACE)
        self._deferred_count -= 1
        self.send(topic, body, to)

    async def request(
        self,
        replica: str,
        topic: str,
        body: Any,
        notify: Notify = drop_notification,
        ping_interval: float = _PING_INTERVAL,
    ) -> Any:
        """Call one replica and return its result. Raises the handler's `RpcError`, or `ReplicaUnreachable`."""
        await self.bus.wait_for_capacity()
        with self._track_request(notify) as (request_id, pending):
            try:
                if (receivers := await self._send_request(replica, request_id, topic, body)) == 0:
                    raise ReplicaUnreachable(may_have_received=False, is_gone=self.bus.is_connected)
                while not await wait_until_set(pending.responded, ping_interval if receivers != 0 else _PING_INTERVAL):
                    if receivers == 0 or pending.unanswered_pings == _MAX_UNANSWERED_PINGS:
                        is_gone = receivers == 0 and self.bus.is_connected
                        raise ReplicaUnreachable(may_have_received=True, is_gone=is_gone)
                    pending.unanswered_pings += 1
                    receivers = await self.bus.send(replica, ["ping", request_id, None])
            finally:
                if not pending.responses:
                    self._send_frame(replica, "hang up", request_id)
        if "error" in (response := pending.responses[0]):
            raise RpcError.relayed(response["error"])
        return response["result"]

    async def request_all(self, topic: str, body: Any) -> list[Any]:
        """Call all other replicas, and return the results that come in time and are not None."""
        with self._track_request(drop_notification) as (request_id, pending), suppress(TimeoutError):
            async with asyncio.timeout(_BROADCAST_TIMEOUT):
                others = (await self._send_request(BROADCAST, request_id, topic, body) or 0) - 1
                while len(pending.responses) < others:
                    pending.responded.clear()
                    await pending.responded.wait()
        return [response["result"] for response in pending.responses if response.get("result") is not None]

    @contextmanager
    def _track_request(self, notify: Notify) -> Iterator[tuple[int, _OutboundRpc]]:
        request_id = next(self._request_ids)
        self._outbound[request_id] = _OutboundRpc(notify)
        try:
            yield request_id, self._outbound[request_id]
        finally:
            del self._outbound[request_id]

    def _send_request(self, to: str, request_id: int, topic: str, body: Any) -> DeliveryCount:
        try:
            return self.bus.send(to, ["ask", request_id, [topic, body]])
        except MessageTooLarge:
            raise RpcError(INTERNAL_ERROR, f"The message {_TOO_LARGE}") from None

    def _send_frame(self, to: str, kind: str, request_id: int, content: Any = None) -> bool:
        with suppress(MessageTooLarge):
            return not self.bus.send(to, [kind, request_id, content]).done()
        return False

    def _on_message(self, sender: str, message: Any) -> None:
        kind, request_id, content = message
        if kind == "ask":
            task = self.background.spawn(self._handle_request(sender, request_id, *content))
            if request_id:
                self._inbound[sender, request_id] = _InboundRpc(task)
                task.add_done_callback(lambda _: self._inbound.pop((sender, request_id)))
        elif kind in ("ping", "hang up"):
            if not (inbound := self._inbound.get((sender, request_id))):
                return
            if kind == "ping":
                inbound.last_ping_at = clock.monotonic()
                self._send_frame(sender, "pong", request_id)
            else:
                inbound.task.cancel()
        elif pending := self._outbound.get(request_id):
            pending.unanswered_pings = 0
            if kind == "note":
                pending.notify(content)
            elif kind == "answer":
                pending.responses.append(content)
                pending.responded.set()

    async def _handle_request(self, sender: str, request_id: int, topic: str, body: Any) -> None:
        def notify(message: Object) -> bool:
            return self._send_frame(sender, "note", request_id, message)

        try:
            handler = self.handlers.get(topic)
            response = {"result": await handler(body, notify) if handler else None}
        except RpcError as error:
            response = {"error": error.body}
        except Exception:
            log.exception("Another replica's request failed inside the gateway.")
            response = {"error": crashed().body}
        if not request_id:
            return
        await self.bus.wait_for_capacity()
        if not self._send_frame(sender, "answer", request_id, response):
            too_large = RpcError(INTERNAL_ERROR, f"This ran, but its answer {_TOO_LARGE}")
            self._send_frame(sender, "answer", request_id, {"error": too_large.body})

    async def _cancel_orphans(self) -> None:
        while True:
            await asyncio.sleep(_ORPHAN_TIMEOUT / 3)
            for inbound in self._inbound.values():
                if inbound.last_ping_at < clock.monotonic() - _ORPHAN_TIMEOUT:
                    inbound.task.cancel()
