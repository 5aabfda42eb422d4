"""The bridge's line to the gateway: one session, or all of its stateless requests."""

import asyncio
from collections.abc import Callable

from tidegate.config.model import Remote
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.http.client import Dial
from tidegate.upstream.transports.streamable import StreamableTransport
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError


class BridgeSession:
    def __init__(
        self,
        gateway: Remote,
        limit: int,
        notify: Callable[[Object], None],
        on_lost: Callable[["BridgeSession"], None],
        dial: Dial | None,
    ) -> None:
        self.transport = StreamableTransport(gateway, limit, self, dial=dial)
        self._notify = notify
        self._on_lost = on_lost
        self._pending: dict[RequestId | None, asyncio.Future[Object]] = {}

    async def request(self, message: Object, headers: dict[str, str] | None = None) -> Object:
        """The result of a request. The gateway's error is raised as `RpcError`."""
        request_id = message["id"]
        if request_id in self._pending:
            raise RpcError(jsonrpc.INVALID_REQUEST, "A request with this id is still running.")
        future = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self.transport.send(message, headers)
            response: Object = await future
        finally:
            del self._pending[request_id]
            self.transport.release(request_id, answered=future.done() and not future.cancelled())
            future.cancel()
        result = response.get("result")
        if type(result) is not dict:
            raise RpcError.relayed(response.get("error"))
        return result

    async def drain_and_close(self) -> None:
        """Close, once the requests that are on their way have met their fate."""
        try:
            while self._pending:
                await asyncio.wait(self._pending.values())
        finally:
            await self.transport.close()

    # The transport calls the next three.

    def receive(self, message: Object, related_id: RequestId | None) -> None:
        if "method" in message:
            self._notify(message)
        elif (future := self._pending.get(jsonrpc.id_of(message))) and not future.done():
            future.set_result(message)

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        if (future := self._pending.get(request_id)) and not future.done():
            future.set_exception(error)

    def end(self, error: UpstreamError) -> None:
        self._on_lost(self)
