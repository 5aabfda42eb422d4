"""The MCP endpoint of one replica."""

import asyncio
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Notify
from tidegate.core.wire.codec import Object
from tidegate.endpoint.http.mcp import McpEndpoint, TokenExpiry
from tidegate.endpoint.replicas.affinity import Affinity
from tidegate.endpoint.replicas.codec import decode_caller, unwrap_result
from tidegate.endpoint.replicas.session_state import SessionStateStore
from tidegate.endpoint.replicas.session_store import ReplicatedSessionStore
from tidegate.endpoint.replicas.stateless import APP_CALL_TOPIC, CALL_TOPIC, ReplicatedStatelessHandler, decode_call
from tidegate.endpoint.requests import caller_for
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.stateless.handler import StatelessHandler
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.store.database import Database
from tidegate.store.secret import Secret

_RESUME_GRACE_SECONDS = 2.0
_POLL_INTERVAL = 0.1


class ReplicatedEndpoint(McpEndpoint):
    """An `McpEndpoint` that also answers the requests that other replicas forward to it."""

    def __init__(
        self, state: EndpointState, rpc: ReplicaRpc, database: Database, secret: Secret, token_expiry: TokenExpiry
    ) -> None:
        self._affinity = Affinity(state.pipeline, rpc, SessionStateStore(database, secret))
        self._stateless = ReplicatedStatelessHandler(state, self._affinity)
        super().__init__(state, ReplicatedSessionStore(state, self._affinity, secret), self._stateless, token_expiry)
        self._forwarded_handler = StatelessHandler(state)
        """A separate handler, whose streams outlast a drain: their clients are connected to other replicas."""
        rpc.handlers |= {CALL_TOPIC: self._handle_forwarded, APP_CALL_TOPIC: self._handle_app_call}

    def end_streams(self) -> None:
        self._affinity.peers.is_stopping = True
        super().end_streams()

    async def drain_forwarded(self) -> None:
        """Finish the calls that other replicas have forwarded, and wait while a client may come back through one."""
        affinity = self._affinity
        if affinity.has_been_home:
            await affinity.peers.announce_stop()
        while affinity.forwarded_calls or (self._holds_work() and await affinity.peers.announce_stop()):
            await asyncio.sleep(_POLL_INTERVAL)

    def _holds_work(self) -> bool:
        """Whether there is a call, task or page here that a client may still want."""
        pipeline, state_codec = self._state.pipeline, self._state.state_codec
        return bool(
            any(pipeline.in_flight)
            or pipeline.upstreams.suspended_calls
            or self._state.task_registry.has_pending(_RESUME_GRACE_SECONDS)
            or clock.monotonic() - max(pipeline.cap.last_cursor_at, state_codec.last_encoded_at) < _RESUME_GRACE_SECONDS
        )

    async def _handle_app_call(self, body: list[Any], notify: Notify) -> Object | None:
        """Answer a stateless app's request as its home. Any other replica returns None."""
        payload, servers = body
        if self.is_stopping:
            return None
        with self._affinity.forwarded_call():
            if not await self._stateless.home_of(decode_caller(payload[0])).confirm(servers):
                return None
            return await self._handle_forwarded(payload, notify)

    async def _handle_forwarded(self, payload: list[Any], notify: Notify) -> Object:
        call = decode_call(payload, notify)
        active_requests = self._active_by_caller[caller_for(call.caller.principal, *call.caller.endpoint)]
        return unwrap_result(await active_requests.respond(0, self._forwarded_handler.handle(call, 0)))
