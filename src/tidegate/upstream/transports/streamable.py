"""Streamable HTTP, with the sessions and resumable streams of the legacy revisions."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from tidegate.config.model import Remote
from tidegate.core.background import Background
from tidegate.upstream.errors import (
    Disconnected,
    FailureCode,
    Refused,
    Stale,
    Unavailable,
    UpstreamError,
)
from tidegate.upstream.http.client import Dial, HttpClient
from tidegate.upstream.http.connection import Headers
from tidegate.upstream.http.credential import Credential
from tidegate.upstream.transports.base import (
    SESSION_LOST,
    Receiver,
    deliver,
    read_messages,
    unreadable,
)
from tidegate.upstream.transports.response import Acknowledgement, AwaitedResponse, Response
from tidegate.wire import jsonrpc, routing
from tidegate.wire.codec import MalformedJson, Object, encode
from tidegate.wire.jsonrpc import RequestId
from tidegate.wire.revisions import MODERN, OPENINGS
from tidegate.wire.sse import Event

POST_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_SAFE_IN_A_HEADER = re.compile(rb"[\x20-\x7e]{1,4096}")
_NO_SESSION = re.compile(
    r"session.?id|(invalid|unknown) session|session not|not initiali[sz]ed|protocol version", re.I
)
_TRANSPORT_CODES = (jsonrpc.INVALID_REQUEST, -32000, -32001)
_MAX_REDIRECTS = 3
_ACKNOWLEDGE_WITHIN = 10
_STREAM_ENDS_WITHIN = 1
_SHORTEST_RETRY, _USUAL_RETRY, _LONGEST_RETRY = 0.05, 1.0, 30.0


class StreamableTransport:
    has_streams = True

    def __init__(
        self,
        remote: Remote,
        limit: int,
        receiver: Receiver,
        credential: Credential | None = None,
        dial: Dial | None = None,
    ) -> None:
        self.receiver = receiver
        self.limit = limit
        self._client = HttpClient(remote.url, remote.headers, credential, dial=dial)
        self._target = self._client.target
        self._revision: str | None = None
        self._session: dict[str, str] = {}
        self._posts: dict[RequestId, _Post] = {}
        self._background = Background()

    def agree(self, revision: str | None) -> None:
        self._revision = revision
        if revision is None:
            self._session = {}
        else:
            self._session["mcp-protocol-version"] = revision

    async def send(self, message: Object, headers: Mapping[str, str] | None = None) -> None:
        sent = self._headers_for(message)
        if headers:
            sent |= headers
        if "method" in message and "id" in message:
            post = self._posts[message["id"]] = _Post(self, message, sent, self._target)
            await post.request(self._client, "POST", self._target, sent, encode(message))
        else:
            await self._acknowledged("POST", sent, encode(message), _ACKNOWLEDGE_WITHIN)

    def release(self, request_id: RequestId, *, answered: bool) -> None:
        post = self._posts.pop(request_id, None)
        if post is None:
            return
        if post.follow_up:
            post.follow_up.cancel()
        if not answered:
            post.drop()
        elif not post.ended:
            # The end of the stream is usually just behind, and leaves the connection fit for reuse.
            asyncio.get_running_loop().call_later(_STREAM_ENDS_WITHIN, post.drop)

    def listen(self) -> None:
        self._background.spawn(self._follow(None, b"", 0))

    async def close(self) -> None:
        for request_id in list(self._posts):
            self.release(request_id, answered=False)
        await self._background.cancel()
        if "mcp-session-id" in self._session:
            with suppress(UpstreamError):
                await self._acknowledged("DELETE", self._session, b"", within=1)
        self._client.close()

    def take_session(self, headers: Headers) -> None:
        session = headers.get(b"mcp-session-id", b"").strip()
        if self._revision is None and _SAFE_IN_A_HEADER.fullmatch(session):
            self._session["mcp-session-id"] = session.decode()

    def conclude(self, post: "_Post", body: bytes, error: UpstreamError | None) -> None:
        """Act on the end of a response, if its request is still waiting for an answer."""
        if self._posts.get(post.id) is not post:
            return
        try:
            if post.events:
                self._resume(post, error)
            elif error:
                raise error
            elif post.location:
                self._redirect(post, post.location)
            elif post.status in (401, 403) and self._client.credential:
                if refusal := post.refusal(self._client, may_retry=not post.was_renewed):
                    raise refusal
                self._repeat(post, post.target).was_renewed = True
            elif post.status >= 300:
                self._take_refusal(post, body)
            elif post.status != 202 or self._revision in (None, MODERN):
                # Only within a session may an accepted request be answered on another stream.
                self._take_body(post, body)
        except UpstreamError as failure:
            self.receiver.fail(post.id, failure)

    def _headers_for(self, message: Object) -> dict[str, str]:
        headers = POST_HEADERS | self._session
        if self._revision == MODERN and "method" in message:
            headers |= routing.headers_for(message["method"], message.get("params") or {})
        return headers

    def _take_body(self, post: "_Post", body: bytes) -> None:
        try:
            messages = read_messages(body)
        except MalformedJson as error:
            raise unreadable(error) from None
        for message in messages:
            self.receiver.receive(message, post.id)
        if post.id in self._posts:
            raise UpstreamError("replied without answering the request", FailureCode.WRONG_URL)

    def _take_refusal(self, post: "_Post", body: bytes) -> None:
        try:
            (message,) = read_messages(body)
            error = jsonrpc.RpcError.relayed(message["error"])
        except (ValueError, KeyError):
            message, error = {}, None
        said = error.message if error else body[:200].decode(errors="replace")
        is_answer = message.get("id") == post.id
        is_outdated = error and error.code == jsonrpc.UNSUPPORTED_VERSION
        if not self._seems_stale(post, error, said, is_answer):
            self._pass_on_refusal(post, error, is_answer)
        elif is_outdated or (post.status == 404 and not is_answer):
            raise Stale(SESSION_LOST)
        else:
            post.follow_up = self._background.spawn(self._confirm_loss(post, error, is_answer))

    def _pass_on_refusal(
        self, post: "_Post", error: jsonrpc.RpcError | None, is_answer: bool
    ) -> None:
        if error and (is_answer or self._revision == MODERN) and post.status not in (401, 403):
            self.receiver.receive(jsonrpc.error_response(post.id, error), post.id)
        else:
            self.receiver.fail(post.id, Refused(post.status, error.message if error else ""))

    def _seems_stale(
        self, post: "_Post", error: jsonrpc.RpcError | None, said: str, is_answer: bool
    ) -> bool:
        """Whether the server turned the request away unread, having restarted or been replaced."""
        if post.message["method"] in OPENINGS:
            return False
        if error and error.code == jsonrpc.UNSUPPORTED_VERSION:
            return post.status == 400
        if error and is_answer and error.code not in _TRANSPORT_CODES:
            return False
        if post.status == 404 and "mcp-session-id" in self._session:
            return True
        return post.status == 400 and _NO_SESSION.search(said) is not None

    async def _confirm_loss(
        self, post: "_Post", error: jsonrpc.RpcError | None, is_answer: bool
    ) -> None:
        """A tool's own error may speak of sessions too, and then it has run. A ping tells."""
        if self._revision == MODERN:
            meta = post.message["params"]["_meta"]
            probe = jsonrpc.request("probe", "server/discover", {"_meta": meta})
        else:
            probe = jsonrpc.request("probe", "ping", {})
        status = 0
        with suppress(UpstreamError):
            headers, body = self._headers_for(probe), encode(probe)
            status = await self._acknowledged("POST", headers, body, _ACKNOWLEDGE_WITHIN)
        if status == post.status:
            self.receiver.fail(post.id, Stale(SESSION_LOST))
        else:
            self._pass_on_refusal(post, error, is_answer)

    def _redirect(self, post: "_Post", location: bytes) -> None:
        target = self._client.resolve(post.target, location)
        if target is None or post.redirects >= _MAX_REDIRECTS:
            raise Unavailable(
                "redirects elsewhere: put its final address in the config", FailureCode.WRONG_URL
            )
        # Where the handshake is sent on to, as for a trailing slash, everything would be.
        if post.status == 308 or post.message["method"] in OPENINGS:
            self._target = target
        self._repeat(post, target).redirects += 1

    def _repeat(self, post: "_Post", target: str) -> "_Post":
        """Only for a request that was turned away unread."""
        again = self._posts[post.id] = _Post(self, post.message, post.sent_headers, target)
        again.redirects, again.was_renewed = post.redirects, post.was_renewed
        again.follow_up = self._background.spawn(self._send_again(again))
        return again

    async def _send_again(self, post: "_Post") -> None:
        try:
            body = encode(post.message)
            await post.request(self._client, "POST", post.target, post.sent_headers, body)
        except UpstreamError as error:
            self.receiver.fail(post.id, error)

    def _resume(self, post: "_Post", error: UpstreamError | None) -> None:
        assert post.events
        if error and not isinstance(error, Disconnected):
            raise error
        if self._revision == MODERN or not _SAFE_IN_A_HEADER.fullmatch(post.events.last_id):
            raise Disconnected("closed the stream before it had answered")
        wait = _retry_delay(post.events.retry_ms)
        post.follow_up = self._background.spawn(self._follow(post.id, post.events.last_id, wait))

    async def _follow(self, during: RequestId | None, last_id: bytes, wait: float) -> None:
        """Keep a GET stream open: the rest of one request's, or the session's own."""
        has_opened = False
        while True:
            await asyncio.sleep(wait)
            headers = {"accept": "text/event-stream"} | self._session
            if _SAFE_IN_A_HEADER.fullmatch(last_id):
                headers["last-event-id"] = last_id.decode()
            stream = _Get(self, during)
            with suppress(UpstreamError):
                await stream.fetch(self._client, "GET", self._target, headers, b"")
            if stream.events and (stream.error is None or isinstance(stream.error, Disconnected)):
                has_opened = True
                last_id = stream.events.last_id or last_id
                wait = _retry_delay(stream.events.retry_ms)
            elif during is not None:
                lost = stream.error or Disconnected("closed the stream and would not resume it")
                self.receiver.fail(during, lost)
                return
            elif has_opened and stream.status in (400, 404) and not last_id:
                self.receiver.end(Stale(SESSION_LOST))
                return
            elif stream.status == 0 or stream.status >= 500 or last_id or stream.events:
                wait, last_id = min(max(wait * 2, _USUAL_RETRY), _LONGEST_RETRY), b""
            else:
                return  # The stream is optional, and this server has none.

    async def _acknowledged(
        self, method: str, headers: Mapping[str, str], body: bytes, within: float
    ) -> int:
        response = Acknowledgement(self.limit)
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await response.fetch(self._client, method, self._target, headers, body)
        return response.status


class _Post(Response):
    """The response to one request."""

    follow_up: asyncio.Task[None] | None = None
    redirects = 0
    was_renewed = False

    def __init__(
        self,
        transport: StreamableTransport,
        message: Object,
        sent_headers: Mapping[str, str],
        target: str,
    ) -> None:
        super().__init__(transport.limit)
        self.id: RequestId = message["id"]
        self.message = message
        self.sent_headers = sent_headers
        self.target = target
        self._transport = transport

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        if status < 300 and b"mcp-session-id" in headers:
            self._transport.take_session(headers)

    def take_event(self, event: Event) -> None:
        if event.name == b"message" and event.data:
            deliver(event.data, self._transport.receiver, self.id)
        elif event.name == b"endpoint" and self.message["method"] in OPENINGS:
            # An HTTP+SSE server that opens its stream whatever the verb.
            self._transport.receiver.fail(self.id, Refused(405))

    def take_end(self, body: bytes, error: UpstreamError | None) -> None:
        self._transport.conclude(self, body, error)


class _Get(AwaitedResponse):
    def __init__(self, transport: StreamableTransport, during: RequestId | None) -> None:
        super().__init__(transport.limit)
        self._receiver = transport.receiver
        self._during = during

    def take_event(self, event: Event) -> None:
        if event.name == b"message" and event.data:
            deliver(event.data, self._receiver, self._during)


def _retry_delay(retry_ms: int | None) -> float:
    if retry_ms is None:
        return _USUAL_RETRY
    return min(max(retry_ms / 1000, _SHORTEST_RETRY), _LONGEST_RETRY)
