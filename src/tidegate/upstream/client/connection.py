"""Requests and their answers on one transport, under ids of the gateway's own.

One request that a server has yet to answer.
"""

import asyncio
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from tidegate.core.tasks import TaskSet
from tidegate.core.wire import jsonrpc, revisions
from tidegate.core.wire.capabilities import NONE, parsed
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RequestId, RpcError
from tidegate.core.wire.revisions import MODERN, Era
from tidegate.upstream.client.inbound_requests import InboundRequests, QuestionHandler
from tidegate.upstream.client.pending_call import PendingCall
from tidegate.upstream.errors import Disconnected, StaleConnection, TimedOut, UpstreamError
from tidegate.upstream.transports.base import Transport


class Timeouts(NamedTuple):
    idle: float
    """Seconds without an answer or progress, while no question is open."""
    total: float

    @classmethod
    def fixed(cls, seconds: float) -> "Timeouts":
        return cls(seconds, seconds)


class PendingRequest:
    __slots__ = ("_started_at", "id", "last_activity", "method", "pending_call", "response", "timeouts")

    def __init__(
        self, request_id: int, method: str, pending_call: PendingCall | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = request_id
        self.method = method
        self.pending_call = pending_call
        self.response: asyncio.Future[Any] = loop.create_future()
        self.timeouts: Timeouts | None = None
        self.last_activity = self._started_at = loop.time()

    def deadline(self, now: float) -> float:
        if self.timeouts is None:
            return math.inf
        if pending_call := self.pending_call:
            self.last_activity = (
                now if pending_call.has_open_question else max(self.last_activity, pending_call.answered_at)
            )
        return min(self.last_activity + self.timeouts.idle, self._started_at + self.timeouts.total)

    def timeout_error(self) -> TimedOut:
        assert self.timeouts
        idle, total = self.timeouts
        if self._started_at + total < self.last_activity + idle:
            return TimedOut(f"did not finish within {total:g} s")
        return TimedOut(f"did not answer within {idle:g} s")


_MAX_QUEUED_SENDS = 1000
_CLOCK_RESOLUTION = 0.002


class UpstreamConnection:
    transport: Transport

    def __init__(
        self, on_notification: Callable[[str, Object, PendingCall | None], None], on_question: QuestionHandler
    ) -> None:
        self.revision: str | None = None
        self.proposed_revisions: Sequence[str] = revisions.LEGACY
        """The revisions that `initialize` may ask for, in order."""
        self.handshake_result: Object = {}
        """The result of `initialize` or `server/discover`, as it was sent."""
        self.server_capabilities: Object = {}
        """The server's capabilities."""
        self.instructions = ""
        self.messages_received = 0
        """How many the server has sent."""
        self.log_level: str | None = None
        self.inbound_requests = InboundRequests(on_question, self.send_nowait)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[UpstreamError] = self._loop.create_future()
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._pending_requests: dict[RequestId | None, PendingRequest] = {}
        self._send_tasks = TaskSet()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = math.inf

    @property
    def era(self) -> Era:
        return Era.MODERN if self.revision == MODERN else Era.LEGACY

    def set_revision(self, revision: str | None) -> None:
        self.revision = revision
        self.transport.set_revision(revision)

    async def request(
        self,
        method: str,
        params: Object,
        timeouts: Timeouts | None,
        capabilities: bytes = NONE,
        pending_call: PendingCall | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Send a request, once, and wait for its result. Cancelling this cancels it there."""
        if self.ended.done():
            cause = self.ended.result()
            raise StaleConnection(str(cause), cause.code)
        request = PendingRequest(next(self._ids), method, pending_call, self._loop)
        message = jsonrpc.request(request.id, method, self._with_meta(params, request, capabilities))
        self._pending_requests[request.id] = request
        try:
            await self.transport.send(message, headers)
        except BaseException:
            self._release(request, answered=False)
            raise
        try:
            if timeouts:
                request.timeouts = timeouts
                if (due := request.last_activity + timeouts.idle) < self._timer_deadline:
                    self._set_timer(due)
            return await request.response
        finally:
            if request.id in self._pending_requests:
                self._cancel(request, "The caller no longer wants the result.")

    def send_nowait(self, message: Object) -> None:
        """Send a notification or a response, without waiting."""
        if len(self._send_tasks) < _MAX_QUEUED_SENDS and not self.ended.done():
            self._send_tasks.spawn(self._send_ignoring_errors(message))

    async def drain(self) -> None:
        if self._pending_requests:
            await asyncio.wait([request.response for request in self._pending_requests.values()])

    async def close(self) -> None:
        self.end(Disconnected("was stopped"))
        self._set_timer(math.inf)
        try:
            await self._send_tasks.drain(timeout=0.5)
        finally:
            await self.transport.close()

    # The transport calls the next three.

    def receive(self, message: Object, related_id: RequestId | None) -> None:
        self.messages_received += 1
        method = message.get("method")
        if method is None:
            self._handle_response(message, related_id)
        elif message.get("id") is not None:
            self.inbound_requests.handle(message, self._pending_call_for(related_id), self.revision)
        elif type(method) is str:
            params = message.get("params")
            self._handle_notification(method, params if type(params) is dict else {}, related_id)

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        for key in list(self._pending_requests) if request_id is None else [request_id]:
            if request := self._pending_requests.get(key):
                self._release(request, answered=False)
                _set_exception(request, error)

    def end(self, error: UpstreamError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
        self.inbound_requests.cancel_all()
        # Requests that were taken before the session went stale may still be running.
        if not isinstance(error, StaleConnection):
            self.fail(None, error)

    def _with_meta(self, params: Object, request: PendingRequest, capabilities: bytes) -> Object:
        meta = dict(params.get("_meta") or ())
        wants_progress = meta.pop("progressToken", None) is not None
        # Progress keeps a long call alive, so it is asked for even if the caller has no use for it.
        if (pending_call := request.pending_call) and (wants_progress or request.method == "tools/call"):
            meta["progressToken"] = pending_call.request_id = request.id
        if self.revision == MODERN:
            meta |= _stateless_meta(capabilities)
            if pending_call and pending_call.call.log_level:
                meta[revisions.LOG_LEVEL] = pending_call.call.log_level
        return params | {"_meta": meta} if meta else params

    def _handle_response(self, message: Object, related_id: RequestId | None) -> None:
        # An error about a request that could not be read has no id, but comes on its stream.
        request = self._find_request(related_id if message.get("id") is None else message["id"])
        if request is None:
            return
        self._release(request, answered=True)
        if message.get("error") is not None:
            _set_exception(request, RpcError.relayed(message["error"]))
        elif not request.response.done():
            request.response.set_result(message.get("result"))

    def _handle_notification(self, method: str, params: Object, related_id: RequestId | None) -> None:
        if method == "notifications/cancelled":
            request = self._find_request(params.get("requestId"))
            if self.revision != MODERN:
                self.inbound_requests.cancel(params.get("requestId"))
            elif request and request.method == "subscriptions/listen":
                self.fail(request.id, Disconnected("ended the subscription"))
        elif method == "notifications/progress" and (request := self._find_request(params.get("progressToken"))):
            request.last_activity = self._loop.time()
            if request.pending_call:
                request.pending_call.handle_progress(params)
        elif related_id is None or related_id in self._pending_requests:
            self._on_notification(method, params, self._pending_call_for(related_id))
        elif method != "notifications/message":  # That of a call that is over has no reader.
            self._on_notification(method, params, None)

    def _pending_call_for(self, request_id: RequestId | None) -> PendingCall | None:
        request = self._pending_requests.get(request_id)
        return request.pending_call if request else None

    def _find_request(self, key: Any) -> PendingRequest | None:
        if type(key) is str and key.isdecimal() and len(key) < 19:
            key = int(key)  # Some servers turn every id into text.
        return self._pending_requests.get(key) if type(key) in (int, float) else None

    def _set_timer(self, deadline: float) -> None:
        """One timer for all requests, since most are answered long before it rings."""
        if self._timer:
            self._timer.cancel()
        self._timer_deadline = deadline
        self._timer = self._loop.call_at(deadline, self._expire_requests) if deadline < math.inf else None

    def _expire_requests(self) -> None:
        now, next_deadline = self._loop.time(), math.inf
        for request in list(self._pending_requests.values()):
            if (due := request.deadline(now)) > now + _CLOCK_RESOLUTION:
                next_deadline = min(next_deadline, due)
            else:
                self._cancel(request, "The request timed out.")
                _set_exception(request, request.timeout_error())
        self._set_timer(next_deadline)

    def _cancel(self, request: PendingRequest, reason: str) -> None:
        self._release(request, answered=False)
        closing_cancels = self.revision == MODERN and self.transport.has_streams
        if not closing_cancels and request.method not in revisions.OPENINGS:
            params = {"requestId": request.id, "reason": reason}
            self.send_nowait(jsonrpc.notification("notifications/cancelled", params))

    def _release(self, request: PendingRequest, *, answered: bool) -> None:
        self._pending_requests.pop(request.id, None)
        self.transport.release(request.id, answered=answered)

    async def _send_ignoring_errors(self, message: Object) -> None:
        with suppress(UpstreamError):
            await self.transport.send(message)


def _set_exception(request: PendingRequest, error: Exception) -> None:
    if not request.response.done():
        request.response.set_exception(error)
        request.response.exception()  # Its caller may have left, which is no cause for a warning.


@lru_cache(maxsize=256)
def _stateless_meta(capabilities: bytes) -> Object:
    return {
        revisions.PROTOCOL_VERSION: MODERN,
        revisions.CLIENT_INFO: revisions.GATEWAY_INFO,
        revisions.CLIENT_CAPABILITIES: parsed(capabilities),
    }
