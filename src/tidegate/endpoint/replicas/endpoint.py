"""The MCP endpoint of one replica."""

import asyncio
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Notify
from tidegate.core.wire.codec import Object
from tidegate.endpoint.http.mcp import McpEndpoint, TokenExpiry
from tidegate.endpoint.replicas.codec import unwrap_result
from tidegate.endpoint.replicas.session_state import SessionStateStore
from tidegate.endpoint.replicas.session_store import ReplicatedSessionStore
from tidegate.endpoint.replicas.stateless import CALL_TOPIC, ReplicatedStatelessHandler, decode_call
from tidegate.endpoint.requests import caller_for
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.stateless.handler import StatelessHandler
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.store.database import Database
from tidegate.store.secret import Secret

_IS_SERVING_TOPIC = "is serving"
_RESUME_GRACE_SECONDS = 2.0
_POLL_INTERVAL = 0.1


class ReplicatedEndpoint(McpEndpoint):
    """An `McpEndpoint` that also answers the requests that other replicas forward to it."""

    def __init__(
        self, state: EndpointState, rpc: ReplicaRpc, database: Database, secret: Secret, token_expiry: TokenExpiry
    ) -> None:
        sessions = ReplicatedSessionStore(state, rpc, SessionStateStore(database, secret), secret)
        super().__init__(state, sessions, ReplicatedStatelessHandler(state, rpc), token_expiry)
        self._rpc = rpc
        self._forwarded_handler = StatelessHandler(state)
        """A separate handler, whose streams outlast a drain: their clients are connected to other replicas."""
        rpc.handlers |= {CALL_TOPIC: self._handle_forwarded, _IS_SERVING_TOPIC: self._handle_is_serving}

    async def drain_forwarded(self) -> None:
        """Wait while a client may come back, through another replica, for a call, task or page that this one holds."""
        pipeline, state_codec = self._state.pipeline, self._state.state_codec
        while (
            any(pipeline.in_flight)
            or pipeline.upstreams.suspended_calls
            or self._state.task_registry.has_pending(_RESUME_GRACE_SECONDS)
            or clock.monotonic() - max(pipeline.cap.last_cursor_at, state_codec.last_encoded_at) < _RESUME_GRACE_SECONDS
        ) and await self._rpc.request_all(_IS_SERVING_TOPIC, None):
            await asyncio.sleep(_POLL_INTERVAL)

    async def _handle_is_serving(self, body: None, notify: Notify) -> bool | None:
        return None if self.is_stopping else True

    async def _handle_forwarded(self, payload: list[Any], notify: Notify) -> Object:
        call = decode_call(payload, notify)
        active_requests = self._active_by_caller[caller_for(call.caller.principal, *call.caller.endpoint)]
        return unwrap_result(await active_requests.respond(0, self._forwarded_handler.handle(call, 0)))
