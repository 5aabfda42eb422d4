"""An MCP endpoint's three methods, and which era a request belongs to."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any

from tidegate.core.call import Caller
from tidegate.core.principal import Principal
from tidegate.endpoint import modern
from tidegate.endpoint.front import Front
from tidegate.endpoint.http.reply import Nursery, Reply
from tidegate.endpoint.http.request import HttpError, Request
from tidegate.endpoint.http.sessions import Sessions
from tidegate.endpoint.legacy import Session
from tidegate.endpoint.running import STOPPING, Running
from tidegate.wire import jsonrpc, questions, routing
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError
from tidegate.wire.revisions import LEGACY, MODERN

_MODERN_STATUS = {
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
    jsonrpc.METHOD_NOT_FOUND: 404,
}


class McpEndpoint:
    def __init__(self, front: Front, sessions: Sessions, stateless: modern.Modern) -> None:
        self.sessions = sessions
        self.is_stopping = False
        self.expiry_of: Callable[[Request], float | None] = lambda request: None
        self._front = front
        self._loop = asyncio.get_running_loop()
        self._nursery = Nursery()
        self._modern = stateless
        self._running: defaultdict[Caller, Running] = defaultdict(Running)

    def handle(self, request: Request, origin: Caller) -> Awaitable[None]:
        return (self._post if request.method == "POST" else self._on_session)(request, origin)

    async def _on_session(self, request: Request, origin: Caller) -> None:
        if request.method not in ("GET", "DELETE") or not _names_a_session(request):
            raise HttpError(405, "Send MCP messages here with POST.", None, [(b"allow", b"POST")])
        if request.method == "GET":
            await self._stream(request, await self._session(request, origin))
        else:
            session = await self._session(request, origin)
            await self.sessions.delete(session, request.headers["mcp-session-id"])
            await request.respond(200)

    def cut_off(self, principal: Principal) -> None:
        self.shut_out(lambda caller: caller.principal == principal, "The credential was revoked.")
        self._front.cut_off(principal)

    def shut_out(
        self, is_meant: Callable[[Caller], bool], reason: str = "An administrator has blocked this."
    ) -> None:
        self.sessions.end_where(is_meant, reason)
        for origin in list(filter(is_meant, self._running)):
            self._running.pop(origin).end(reason)

    def end_streams(self) -> None:
        self.is_stopping = True
        self._modern.end_streams()
        for session in self.sessions:
            session.stop_news()

    async def finish_for_others(self) -> None:
        """Once its own requests are answered, a lone gateway has nobody to wait for."""

    def end_calls(self) -> None:
        for running in self._running.values():
            running.end(STOPPING)
        for session in self.sessions:
            session.end(STOPPING)
        self._front.jobs.close()

    async def _post(self, request: Request, origin: Caller) -> None:
        if not _is_json(request.headers.get("content-type", "")):
            raise HttpError(415, "Content-Type must be application/json.")
        if not any(_accepted(request.headers.get("accept"))):
            raise HttpError(406, "Accept must name application/json and text/event-stream.")
        message = None
        # Taken before the body, so that a key revoked while that arrives starts nothing.
        running = self._running[origin]
        try:
            limit = self._front.pipeline.snapshot.config.limits.max_message
            message = jsonrpc.parse(await request.body(limit, "limits.max_message"))
            if type(message) is list:
                return await self._batch(request, origin, message)
            jsonrpc.check(message)
            if "traceparent" in request.headers and message.get("params"):
                _take_trace_context(request, message["params"])
            version = request.headers.get("mcp-protocol-version")
            if modern.has_envelope(message):
                await self._stateless(request, origin, message, running)
            elif message.get("method") == "initialize" and "id" in message:
                await self._initialize(request, origin, message)
            elif version == MODERN:
                await self._stateless(request, origin, message, running)
            else:
                await self._in_session(request, origin, message)
        except RpcError as error:
            raise HttpError(400, error, jsonrpc.id_of(message)) from None

    async def _stateless(
        self,
        request: Request,
        origin: Caller,
        message: Object,
        running: Running,
    ) -> None:
        if "id" not in message or "method" not in message:
            return await request.respond(202)
        if is_listen := message["method"] == "subscriptions/listen":
            _require_stream(request, message["id"])
        reply = self._reply(request)
        try:
            call = modern.read_call(message, origin, reply.notify, request.headers)
            reply.on_hang_up = partial(running.cancel_task, asyncio.current_task(self._loop))
            if is_listen:
                # It ends with no result, which tells a client to listen again.
                reply.stream_notifications(until=self.expiry_of(request))
            answer = await running.respond(message["id"], self._modern.answer(call, message["id"]))
            is_error = answer and "error" in answer
            await reply.finish(
                _status_of(call.method, answer) if answer and is_error else 200, answer
            )
        finally:
            reply.close()

    async def _initialize(self, request: Request, origin: Caller, message: Object) -> None:
        routing.check_headers(request.headers, "initialize", {}, required=False)
        session = self.sessions.begin(origin, message)
        greeting = await session.greet()
        request.response_headers.append((b"mcp-session-id", self.sessions.add(session).encode()))
        await request.respond(200, jsonrpc.response(message["id"], greeting))

    async def _in_session(self, request: Request, origin: Caller, message: Object) -> None:
        session = await self._session(request, origin, message)
        reply = self._reply(request)
        try:
            if "method" in message:
                params = message.get("params") or {}
                routing.check_headers(request.headers, message["method"], params, required=False)
            # Hanging up does not cancel: in these revisions, only a notification does.
            answer = await session.take(message, reply.notify)
            if "method" in message and "id" in message:
                await reply.finish(200, answer)
            else:
                await request.respond(202)
        finally:
            reply.close()

    async def _batch(self, request: Request, origin: Caller, batch: list[Any]) -> None:
        if not _names_a_session(request):
            raise HttpError(400, "A batch needs a session of revision 2025-03-26.")
        session = await self._session(request, origin)
        reply = self._reply(request)
        try:
            answers = await session.take_batch(batch, reply.notify)
            if answers or any(
                type(one) is dict and "method" in one and "id" in one for one in batch
            ):
                await reply.finish(200, answers or None)
            else:
                await request.respond(202)
        finally:
            reply.close()

    async def _stream(self, request: Request, session: Session) -> None:
        _require_stream(request)
        if self.is_stopping:
            session.stop_news()
        else:
            await session.prepare_stream()
        reply = self._reply(request)
        stream = asyncio.create_task(session.stream(reply.notify))
        try:
            reply.on_hang_up = partial(_cancel, stream)
            reply.keep_alive()
            reply.stream_notifications(until=self.expiry_of(request))
            await asyncio.wait([stream])
            await reply.finish(200, None)
        finally:
            stream.cancel()
            reply.close()

    def _reply(self, request: Request) -> Reply:
        return Reply(request, self._nursery, may_stream=_accepted(request.headers.get("accept"))[1])

    async def _session(self, request: Request, origin: Caller, message: Any = None) -> Session:
        version = request.headers.get("mcp-protocol-version")
        if version is not None and version not in LEGACY:
            raise HttpError(400, modern.unsupported(version), jsonrpc.id_of(message))
        session_id = request.headers.get("mcp-session-id")
        if session_id is None:
            raise HttpError(
                400,
                "The request has neither an Mcp-Session-Id, which initialize gives, nor the _meta "
                f"of revision {MODERN}.",
                jsonrpc.id_of(message),
            )
        if session := await self.sessions.resume(origin, session_id):
            return session
        raise HttpError(404, "Session not found. Send initialize again.", jsonrpc.id_of(message))


def _take_trace_context(request: Request, params: Object) -> None:
    """MCP has it in `_meta`, but an instrumented HTTP client sends it in headers."""
    meta = params["_meta"] = params.get("_meta") or {}
    if "traceparent" not in meta:
        meta |= {
            key: request.headers[key]
            for key in ("traceparent", "tracestate")
            if key in request.headers
        }


def _status_of(method: str, error_response: Object) -> int:
    status = _MODERN_STATUS.get(error_response["error"]["code"], 200)
    # A tool's own "method not found" must not say that the gateway has no tools/call.
    return 200 if status == 404 and method in questions.MAY_ASK else status


def _names_a_session(request: Request) -> bool:
    headers = request.headers
    return "mcp-session-id" in headers and headers.get("mcp-protocol-version") != MODERN


def _require_stream(request: Request, request_id: RequestId | None = None) -> None:
    if not _accepted(request.headers.get("accept"))[1]:
        raise HttpError(406, "Accept must name text/event-stream.", request_id)


def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()


@lru_cache(maxsize=32)
def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == "application/json"


@lru_cache(maxsize=32)
def _accepted(accept: str | None) -> tuple[bool, bool]:
    """Whether the client takes JSON, and whether it takes a stream."""
    types = {part.partition(";")[0].strip().lower() for part in (accept or "*/*").split(",")}
    return (
        not types.isdisjoint(("*/*", "application/*", "application/json")),
        not types.isdisjoint(("*/*", "text/*", "text/event-stream")),
    )
