"""Towards clients of the four revisions that open with `initialize`."""

import asyncio
from collections.abc import Callable
from typing import Any

from tidegate.catalog.kinds import Kind
from tidegate.core.call import Call, Caller
from tidegate.core.principal import Principal
from tidegate.endpoint.intake import plain_params, traits_of
from tidegate.endpoint.running import Running
from tidegate.pipeline import Pipeline
from tidegate.upstream.watchers import Watcher
from tidegate.wire import jsonrpc, revisions
from tidegate.wire.codec import Object
from tidegate.wire.downgrade import downgrade
from tidegate.wire.jsonrpc import INVALID_REQUEST, RpcError
from tidegate.wire.revisions import LEGACY, Era

MAX_BATCH = 1000

_CHANGES = frozenset(kind.changed for kind in Kind)

Notify = Callable[[Object], None]


class Session:
    """One client's session. It holds no more than what `initialize` said, and what is running."""

    def __init__(
        self, pipeline: Pipeline, principal: Principal, server: str | None, initialize: Object
    ) -> None:
        params = initialize.get("params") or {}
        asked, capabilities = params.get("protocolVersion"), params.get("capabilities")
        if type(asked) is not str:
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.protocolVersion must be a string.")
        self.revision = asked if asked in LEGACY else LEGACY[0]
        traits = traits_of(Era.LEGACY, capabilities if type(capabilities) is dict else {})
        self.caller = Caller(principal, traits, server)
        self.running = Running()
        self._pipeline = pipeline
        self._stream_over: asyncio.Event | None = None
        self._has_news = True

    @property
    def is_busy(self) -> bool:
        return len(self.running) > 0 or self._stream_over is not None

    async def greet(self) -> Object:
        greeting = {"protocolVersion": self.revision, "serverInfo": revisions.GATEWAY_INFO}
        return greeting | await self._pipeline.overview.describe(self.caller)

    async def take(self, message: Object, notify: Notify) -> Object | None:
        """Act on a well-formed message, and give its response if it has one."""
        if "method" not in message:
            return None
        if "id" in message:
            return await self.running.respond(message["id"], self._answer(message, notify))
        if message["method"] == "notifications/cancelled":
            self.running.cancel((message.get("params") or {}).get("requestId"))
        return None

    async def take_batch(self, batch: list[Any], notify: Notify) -> list[Object]:
        if self.revision > revisions.WITH_BATCHES:
            raise RpcError(INVALID_REQUEST, f"Revision {self.revision} has no batches.")
        if not 0 < len(batch) <= MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"A batch holds 1 to {MAX_BATCH} messages.")
        responses = await asyncio.gather(*(self._take_unchecked(one, notify) for one in batch))
        return [response for response in responses if response]

    async def stream(self, notify: Notify) -> None:
        """Pass on news until the session ends, or a newer stream takes this one's place."""
        if not self._has_news:
            return
        if self._stream_over:
            self._stream_over.set()
        over = self._stream_over = asyncio.Event()
        try:
            with self._pipeline.fleet.watchers.adding(Watcher(self.caller, _CHANGES, notify)):
                await over.wait()
        finally:
            if self._stream_over is over:
                self._stream_over = None

    def stop_news(self) -> None:
        """End the stream, and any that is just about to open."""
        self._has_news = False
        if self._stream_over:
            self._stream_over.set()

    def end(self, reason: str = "The session has ended.") -> None:
        self.stop_news()
        self.running.end(reason)

    async def _take_unchecked(self, message: Any, notify: Notify) -> Object | None:
        try:
            jsonrpc.check(message)
        except RpcError as error:
            return jsonrpc.error_response(jsonrpc.id_of(message), error)
        return await self.take(message, notify)

    async def _answer(self, message: Object, notify: Notify) -> Object:
        method = message["method"]
        if method == "ping":
            return {}
        if method == "initialize":
            raise RpcError(INVALID_REQUEST, "initialize cannot be part of a batch.")
        result = await self._pipeline.handle(
            Call(self.caller, method, plain_params(message), notify)
        )
        return downgrade(method, result, self.revision)
