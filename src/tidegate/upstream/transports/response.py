"""Reading the response to an MCP request over HTTP, be it one JSON body or a stream of events."""

import asyncio
import time
from collections.abc import Mapping

from tidegate.core.net.client import Headers, HttpClient, HttpConnection
from tidegate.core.wire.sse import Event, EventParser, EventTooLarge
from tidegate.upstream.errors import UpstreamError, too_large_error


class ResponseReader:
    """Collects a body, or splits it into events. Subclasses say what to do with them."""

    status = 0
    headers: Headers
    events: EventParser | None = None
    ended = False
    sent_at = 0.0
    _connection: HttpConnection | None = None

    def __init__(self, max_message: int) -> None:
        self._max_message = max_message
        self._body = bytearray()

    def handle_event(self, event: Event) -> None:
        """One event of a stream."""

    def handle_end(self, body: bytes, error: UpstreamError | None) -> None:
        """The response is over. A stream has no body."""

    async def request(
        self, client: HttpClient, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        self._connection = await client.send(method, target, headers, body, self)
        self.sent_at = time.monotonic()

    def auth_error(self, client: HttpClient, *, may_retry: bool) -> UpstreamError | None:
        """What a 401 or 403 means for the client's credential. None says to send it again."""
        assert client.credential
        challenge = self.headers.get(b"www-authenticate", b"").decode("latin-1")
        return client.credential.handle_auth_failure(self.status, challenge, self.sent_at, may_retry=may_retry)

    def abort(self) -> None:
        if self._connection:
            self._connection.abort_response(self)

    def on_head(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        is_stream = headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        if is_stream and status < 300:
            self.events = EventParser(self._max_message)

    def on_data(self, chunk: bytes) -> None:
        if self.events is None:
            self._body += chunk
            if len(self._body) > self._max_message:
                self._fail_too_large()
            return
        try:
            events = self.events.feed(chunk)
        except EventTooLarge:
            self._fail_too_large()
            return
        for event in events:
            self.handle_event(event)

    def on_end(self, error: UpstreamError | None) -> None:
        self.ended = True
        if self.events and not error:
            self.on_data(b"\n\n")  # Some servers end the stream where the blank line should be.
        self.handle_end(bytes(self._body), error)

    def _fail_too_large(self) -> None:
        self.abort()
        self.on_end(too_large_error(self._max_message))

    @property
    def location(self) -> bytes | None:
        """Where the same request should go instead. The server has not acted on it."""
        return self.headers.get(b"location") if self.status in (307, 308) else None


class AwaitedResponse(ResponseReader):
    def __init__(self, max_message: int) -> None:
        super().__init__(max_message)
        self.error: UpstreamError | None = None
        self._done = asyncio.Event()

    def handle_end(self, body: bytes, error: UpstreamError | None) -> None:
        self.error = error
        self._done.set()

    async def fetch(
        self, client: HttpClient, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        await self.request(client, method, target, headers, body)
        try:
            await self._done.wait()
        finally:
            self.abort()


class StatusOnlyResponse(AwaitedResponse):
    """A response of which only the status matters. Some servers open a stream and keep it."""

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        if self.events:
            self._done.set()
