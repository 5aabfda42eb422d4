"""The requests that the gateway has sent to a session's client.

The way back to a session's client, for what one of its calls has to say or ask.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable

from msgspec import Struct

from tidegate.core.call import Notify
from tidegate.core.wire import jsonrpc, questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RequestId, RpcError

_PROGRESS = "notifications/progress"
_ID_PREFIX = "tidegate-"


class ClientChannel(Struct, eq=False):
    request_stream: Notify
    session_stream: Callable[[Object], bool]
    _progress_offset: float = 0
    _max_progress: float | None = None
    _is_restarted: bool = False

    def __call__(self, message: Object) -> bool:
        if message["method"] == _PROGRESS:
            # On another stream it could overtake the result, which some clients do not survive.
            return self._send_progress(message["params"])
        return self.request_stream(message) is not False or self.session_stream(message)

    def restart_progress(self) -> None:
        """The server counts anew in each request. To this client they are all one."""
        self._is_restarted = True

    def _send_progress(self, params: Object) -> bool:
        progress = float(params["progress"])
        if self._is_restarted and self._max_progress is not None:
            if progress + self._progress_offset <= self._max_progress:
                self._progress_offset = self._max_progress
            if progress + self._progress_offset <= self._max_progress:
                return True
        self._is_restarted, self._max_progress = False, progress + self._progress_offset
        if self._progress_offset:
            shifted_keys = (key for key in ("progress", "total") if key in params)
            params = params | {key: float(params[key]) + self._progress_offset for key in shifted_keys}
        return self.request_stream(jsonrpc.notification(_PROGRESS, params)) is not False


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


def no_stream_error() -> RpcError:
    return RpcError(INTERNAL_ERROR, "The client has no stream open on which to be asked.")
