"""One replica's copy of a session.

The session's log level and subscribed URIs are stored in SQL, and the other copies are told to reread them. The
subscriptions themselves are held by the copy that feeds the stream, so that each update is sent once.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Caller, Notify, drop_notification
from tidegate.core.conversation import CONVERSATION_KEY
from tidegate.core.errors import UserError
from tidegate.core.wire import jsonrpc, levels
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.endpoint.replicas.codec import encode_caller, unreachable_error, unwrap_result
from tidegate.endpoint.replicas.session_state import SessionStateStore
from tidegate.endpoint.session.channel import no_stream_error
from tidegate.endpoint.session.session import Session
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks import session as tasks
from tidegate.store.cluster.rpc import ReplicaRpc, ReplicaUnreachable

SESSION_TOPIC, TASKS_TOPIC = "session", "tasks"

_MAX_SUBSCRIPTIONS, _MAX_TOTAL_URI_CHARS = 1_000, 500_000
_SUBSCRIBE_TIMEOUT = 1.5
_MAX_BACKOFF_SECONDS = 300
_MAX_REQUEST_ID_CHARS = 10_000
_ROOTS_CHANGED = "notifications/roots/list_changed"


class ReplicatedSession(Session):
    """A `Session` that keeps in step with its copies on other replicas."""

    id: str
    expires_at: float

    def __init__(
        self, state: EndpointState, caller: Caller, initialize: Object, rpc: ReplicaRpc, state_store: SessionStateStore
    ) -> None:
        super().__init__(state, caller, initialize)
        self.is_stale = self._is_deleted = False
        self._rpc = rpc
        self._state_store = state_store
        self._state_lock = asyncio.Lock()
        self._desired_uris: list[str] = []
        self._subscribe_task: asyncio.Task[None] | None = None
        self._streams_opening = 0

    @property
    def has_ended(self) -> bool:
        return self._is_deleted or clock.time() >= self.expires_at

    @property
    def has_stream(self) -> bool:
        return self._stream is not None or self._streams_opening > 0

    async def refresh_state(self) -> None:
        """Reread the stored state if it may have changed. Raises `UserError` if the database cannot be read."""
        async with self._state_lock:
            if self.is_stale or not self._rpc.bus.is_connected:
                self.is_stale = False
                try:
                    # Shielded, because cancelling a query costs its database connection.
                    self._apply_state(await asyncio.shield(self._state_store.get(self.id)))
                except BaseException:
                    self.is_stale = True
                    raise

    async def delete(self) -> None:
        await self._update_state(lambda state: {"is_deleted": True, "uris": []})

    async def handle_message(self, message: Object, notify: Notify) -> Object | None:
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            if replica := self._rpc.remote_owner(self._outbound_requests.origin_replica(message)):
                await self._forward_response(message, replica)
        elif "id" not in message and (notification := self._notification_for_replicas(method, params)):
            content = self._replica_message("take", notification)
            if method == _ROOTS_CHANGED and self._rpc.bus.is_connected:
                await self._rpc.request_all(SESSION_TOPIC, content)  # The client's next call must not overtake it.
            else:
                self._rpc.send_or_defer(SESSION_TOPIC, content)
        return await super().handle_message(message, notify)

    async def handle_replica_message(self, verb: str, content: Any, notify: Notify) -> Any:
        """Handle a message from another copy of this session.

        The verbs:
        - `take`: handle a client's notification or response.
        - `serve`: answer a client's request.
        - `tell`: send a message on the stream, if it is here.
        - `give way`: give up the stream and the subscriptions.
        - `read`: reread the stored state.
        - `find stream`: reply with this replica's id, if the stream is here.
        """
        if verb == "take":
            return await super().handle_message(content, notify)
        if verb == "serve":
            return await self._respond_here(content, notify)
        if verb == "tell":
            return super()._send_on_stream(content) or None
        if verb == "give way":
            self._give_way()
        elif verb == "read":
            self.is_stale = True
            if self.is_busy or self.has_stream or self._subscriptions:
                await self.resync()
        return self._rpc.id if self.has_stream else None

    async def resync(self) -> None:
        """Reread the stored state and, if the stream is here, restore any missing subscriptions."""
        with suppress(UserError):
            await self.refresh_state()
        if self.has_stream:
            await self._ensure_subscriptions()

    def drop_subscriptions(self) -> None:
        if self._subscribe_task:
            self._subscribe_task.cancel()
            self._subscribe_task = None
        super().drop_subscriptions()

    async def _respond_here(self, request: Object, notify: Notify) -> Object | None:
        return await self.active_requests.respond(request["id"], super()._handle_request(request, notify))

    async def _serve_stream(self, notify: Notify, on_open: Callable[[], object]) -> None:
        """Restore the subscriptions, and then send what this replica's servers say until the stream ends."""
        self._streams_opening += 1
        try:
            await self._ensure_subscriptions()
        finally:
            self._streams_opening -= 1
        on_open()
        await super().run_stream(notify)

    def _give_way(self) -> None:
        if self._stream:
            self._stream[1].set()
            self._stream = None
            self._set_detached(is_detached=True)
        self.drop_subscriptions()

    async def _forward_response(self, response: Object, replica: str) -> None:
        await self._rpc.bus.wait_for_capacity()
        try:
            receipt = self._rpc.send_or_defer(SESSION_TOPIC, self._replica_message("take", response), replica)
            if receipt and not await receipt:
                raise RpcError(jsonrpc.INTERNAL_ERROR, "The answer was lost between replicas.")
        except RpcError as failure:  # Send an error instead, or the server would wait until its timeout.
            error_response = jsonrpc.error_response(jsonrpc.id_of(response), failure)
            with suppress(RpcError):  # Even its id is too large to send, so it answers no request of ours.
                self._rpc.send_or_defer(SESSION_TOPIC, self._replica_message("take", error_response), replica)

    def _notification_for_replicas(self, method: str, params: Object) -> Object | None:
        """Return the least of a notification that other replicas need, or None. Every replica has to read it."""
        if method == _ROOTS_CHANGED:
            return jsonrpc.notification(method)
        request_id = params.get("requestId")
        if method != "notifications/cancelled" or not jsonrpc.is_id(request_id) or request_id in self.active_requests:
            return None
        is_too_long = type(request_id) is str and len(request_id) > _MAX_REQUEST_ID_CHARS
        return None if is_too_long else jsonrpc.notification(method, {"requestId": request_id})

    async def _handle_session_method(self, method: str, params: Object, notify: Notify) -> Object | None:
        if self._tasks and method in tasks.METHODS:
            return await self._handle_task_method(method, params, notify)
        try:
            if method == "resources/subscribe":
                return await self._handle_subscribe(params, notify)
            answer = await super()._handle_session_method(method, params, notify)
            if method == "logging/setLevel":
                await self._update_state(lambda state: {"level": params["level"]})
            elif method == "resources/unsubscribe":
                await self._update_state(partial(_remove_uri, params.get("uri")))
        except UserError:
            raise RpcError(INTERNAL_ERROR, "This cannot be stored just now. Try again.") from None
        return answer

    async def _handle_task_method(self, method: str, params: Object, notify: Notify) -> Object | None:
        if method != "tasks/list" and (owner := self._rpc.remote_owner(params.get("taskId"))):
            try:
                return await self._forward(owner, method, params, notify)
            except ReplicaUnreachable as error:
                raise unreachable_error(error, is_task=True) from None
        answer = await super()._handle_session_method(method, params, notify)
        if answer and method == "tasks/list":
            asker = [encode_caller(self.caller), value_at(params, ("_meta", CONVERSATION_KEY, "id"))]
            for remote_tasks in await self._rpc.request_all(TASKS_TOPIC, asker):
                answer["tasks"] += remote_tasks
            answer["tasks"].sort(key=lambda task: task["createdAt"])
        return answer

    async def _handle_subscribe(self, params: Object, notify: Notify) -> Object:
        if not self.has_stream:
            for replica in await self._rpc.request_all(SESSION_TOPIC, self._replica_message("find stream")):
                with suppress(ReplicaUnreachable):
                    return await self._forward(replica, "resources/subscribe", params, notify)
        uri, unsubscribe = params.get("uri"), await self._call_subscribe(params, self._send_on_local_stream)
        try:
            on_stored = partial(self._add_subscription, params["uri"], unsubscribe)
            await self._update_state(partial(_add_uri, uri), on_stored)
        except BaseException:
            if self._subscriptions.get(params["uri"]) is not unsubscribe:
                unsubscribe()
            raise
        return {}

    async def _forward(self, replica: str, method: str, params: Object, notify: Notify) -> Object:
        def relay(message: Object) -> bool:
            return notify(message) is not False or self._send_on_stream(message)

        request = self._replica_message("serve", jsonrpc.request(secrets.token_hex(8), method, params))
        return unwrap_result(await self._rpc.request(replica, SESSION_TOPIC, request, relay))

    async def _update_state(
        self, change: Callable[[Object], Object], on_stored: Callable[[], None] = lambda: None
    ) -> None:
        """Store a change. Once this returns, it holds for a request to any replica."""
        async with self._state_lock:
            state = await asyncio.shield(self._state_store.update(self.id, change, self.expires_at))
            on_stored()
            self._apply_state(state)
        await self._rpc.request_all(SESSION_TOPIC, self._replica_message("read"))

    def _apply_state(self, state: Object) -> None:
        self._log_level = state.get("level", levels.UNASKED)
        self._desired_uris = state.get("uris", [])
        for uri in self._subscriptions.keys() - self._desired_uris:
            self._unsubscribe(uri)
        if state.get("is_deleted"):
            self._is_deleted = True
            self.end()

    async def _ensure_subscriptions(self) -> None:
        """Restore the missing subscriptions, but wait only briefly: one slow server must not hold up the stream."""
        if not self._missing_uris():
            return
        if self._subscribe_task is None or self._subscribe_task.done():
            self._subscribe_task = self._rpc.background.spawn(self._subscribe_to_missing())
        await asyncio.wait([self._subscribe_task], timeout=_SUBSCRIBE_TIMEOUT)

    async def _subscribe_to_missing(self) -> None:
        backoff = 1
        while self.has_stream:
            for uri in self._missing_uris():
                with suppress(RpcError):
                    unsubscribe = await self._pipeline.subscribe(self.caller, uri, self._send_on_local_stream)
                    self._add_subscription(uri, unsubscribe)
                    if uri not in self._desired_uris:
                        self._unsubscribe(uri)
                    else:
                        # If the stream is open already, its client may have missed an update meanwhile.
                        updated = jsonrpc.notification("notifications/resources/updated", {"uri": uri})
                        self._send_on_local_stream(updated)
            if not self._missing_uris():
                return
            await asyncio.sleep(backoff := min(backoff * 2, _MAX_BACKOFF_SECONDS))

    def _missing_uris(self) -> list[str]:
        return [uri for uri in self._desired_uris if uri not in self._subscriptions]

    def _send_on_local_stream(self, message: Object) -> bool:
        return super()._send_on_stream(message)

    def _send_on_stream(self, message: Object) -> bool:
        if self._stream:
            return super()._send_on_stream(message)
        if "id" not in message:
            return self._rpc.send(SESSION_TOPIC, self._replica_message("tell", message))
        self._rpc.background.spawn(self._request_via_replicas(message))
        return True

    async def _request_via_replicas(self, question: Object) -> None:
        with suppress(RpcError):
            if await self._rpc.request_all(SESSION_TOPIC, self._replica_message("tell", question)):
                return
        await self.handle_message(jsonrpc.error_response(question["id"], no_stream_error()), drop_notification)

    def _replica_message(self, verb: str, content: Any = None) -> list[Any]:
        return [encode_caller(self.caller), self.id, verb, content]


def _add_uri(uri: Any, state: Object) -> Object:
    uris = [*_remove_uri(uri, state)["uris"], uri]
    if len(uris) > _MAX_SUBSCRIPTIONS or sum(map(len, uris)) > _MAX_TOTAL_URI_CHARS:
        raise RpcError(INTERNAL_ERROR, "This session has too many subscriptions. End some first.")
    return {"uris": uris}


def _remove_uri(uri: Any, state: Object) -> Object:
    return {"uris": [other for other in state.get("uris", ()) if other != uri]}
