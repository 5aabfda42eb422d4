"""The requests that the gateway has sent to a session's client."""

import asyncio
import itertools
import secrets

from tidegate.core.call import Notify
from tidegate.wire import jsonrpc, questions
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RequestId, RpcError

_ID_PREFIX = "tidegate-"


def no_stream_error() -> RpcError:
    return RpcError(INTERNAL_ERROR, "The client has no stream open on which to be asked.")


class OutboundRequests:
    def __init__(self, revision: str, replica: str) -> None:
        self._revision = revision
        # A replica may make a new copy of a session, whose ids must not repeat the old one's.
        self._prefix = f"{_ID_PREFIX}{replica}{secrets.token_hex(4)}-" if replica else _ID_PREFIX
        self._counter = itertools.count(1)
        self._pending: dict[RequestId | None, asyncio.Future[Object]] = {}

    async def request(self, send: Notify, question: Object) -> Object:
        request = questions.for_client(question, self._revision)
        request_id = f"{self._prefix}{next(self._counter)}"
        if send(jsonrpc.request(request_id, request["method"], request["params"])) is False:
            raise no_stream_error()
        future = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            response: Object = await future
        except asyncio.CancelledError:
            send(jsonrpc.notification("notifications/cancelled", {"requestId": request_id}))
            raise
        finally:
            del self._pending[request_id]
        result = response.get("result")
        if type(result) is not dict:
            raise RpcError.relayed(response.get("error") or "The client's answer is no object.")
        return result

    def origin_replica(self, response: Object) -> str:
        """A name that begins with that of the replica which asked."""
        return str(jsonrpc.id_of(response)).removeprefix(_ID_PREFIX)

    def on_response(self, response: Object) -> None:
        if (future := self._pending.get(jsonrpc.id_of(response))) and not future.done():
            future.set_result(response)

    def fail_all(self, reason: str) -> None:
        for request_id in self._pending:
            self.on_response(jsonrpc.error_response(request_id, RpcError(INTERNAL_ERROR, reason)))
