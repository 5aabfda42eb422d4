"""Messages from the gateway to a session's client: a call's notifications, and requests that await a response."""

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
    """Sends one call's messages on the stream of its request, or failing that on the stream of its session."""

    request_stream: Notify
    session_stream: Callable[[Object], bool]
    _progress_offset: float = 0
    _max_progress: float | None = None
    _is_restarted: bool = False

    def __call__(self, message: Object) -> bool:
        if message["method"] == _PROGRESS:
            # Progress never uses the session's stream. There it could arrive after the result, which crashes some
            # clients.
            return self._send_progress(message["params"])
        return self.request_stream(message) is not False or self.session_stream(message)

    def restart_progress(self) -> None:
        """Note that a new round begins.

        The server counts progress afresh in each round, but the client sees one request, whose progress must only
        rise.
        """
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
    """The requests that the gateway has sent to a session's client, and that await a response."""

    def __init__(self, revision: str, replica: str) -> None:
        self._revision = revision
        # A replica may make a new copy of a session, whose ids must not repeat the old one's.
        self._prefix = f"{_ID_PREFIX}{replica}{secrets.token_hex(4)}-" if replica else _ID_PREFIX
        self._counter = itertools.count(1)
        self._pending: dict[RequestId | None, asyncio.Future[Object]] = {}

    async def request(self, send: Notify, question: Object) -> Object:
        """Send a question to the client, and return its result. The client's error is raised as `RpcError`."""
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
        """Return a string that begins with the id of the replica whose request this response answers."""
        return str(jsonrpc.id_of(response)).removeprefix(_ID_PREFIX)

    def on_response(self, response: Object) -> None:
        if (future := self._pending.get(jsonrpc.id_of(response))) and not future.done():
            future.set_result(response)

    def fail_all(self, reason: str) -> None:
        for request_id in self._pending:
            self.on_response(jsonrpc.error_response(request_id, RpcError(INTERNAL_ERROR, reason)))


def no_stream_error() -> RpcError:
    return RpcError(INTERNAL_ERROR, "The client has no stream open on which to be asked.")
