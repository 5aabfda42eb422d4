"""Reading the response to an MCP request over HTTP, be it one JSON body or a stream of events."""

import asyncio
import time
from collections.abc import Mapping

from tidegate.upstream.errors import UpstreamError, too_large
from tidegate.upstream.http.client import HttpClient
from tidegate.upstream.http.connection import Headers, HttpConnection
from tidegate.wire.sse import Event, EventParser, EventTooLarge


class Response:
    """Collects a body, or splits it into events. Subclasses say what to do with them."""

    status = 0
    headers: Headers
    events: EventParser | None = None
    ended = False
    sent_at = 0.0
    _connection: HttpConnection | None = None

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._body = bytearray()

    def take_event(self, event: Event) -> None:
        """One event of a stream."""

    def take_end(self, body: bytes, error: UpstreamError | None) -> None:
        """The response is over. A stream has no body."""

    async def request(
        self, client: HttpClient, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        self._connection = await client.send(method, target, headers, body, self)
        self.sent_at = time.monotonic()

    def refusal(self, client: HttpClient, *, may_retry: bool) -> UpstreamError | None:
        """What a 401 or 403 means for the client's credential. None says to send it again."""
        assert client.credential
        challenge = self.headers.get(b"www-authenticate", b"").decode("latin-1")
        return client.credential.take_refusal(
            self.status, challenge, self.sent_at, may_retry=may_retry
        )

    def drop(self) -> None:
        if self._connection:
            self._connection.drop(self)

    def on_head(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        is_stream = headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        if is_stream and status < 300:
            self.events = EventParser(self._limit)

    def on_data(self, chunk: bytes) -> None:
        if self.events is None:
            self._body += chunk
            if len(self._body) > self._limit:
                self._refuse_size()
            return
        try:
            events = self.events.feed(chunk)
        except EventTooLarge:
            self._refuse_size()
            return
        for event in events:
            self.take_event(event)

    def on_end(self, error: UpstreamError | None) -> None:
        self.ended = True
        if self.events and not error:
            self.on_data(b"\n\n")  # Some servers end the stream where the blank line should be.
        self.take_end(bytes(self._body), error)

    def _refuse_size(self) -> None:
        self.drop()
        self.on_end(too_large(self._limit))

    @property
    def location(self) -> bytes | None:
        """Where the same request should go instead. The server has not acted on it."""
        return self.headers.get(b"location") if self.status in (307, 308) else None


class AwaitedResponse(Response):
    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.error: UpstreamError | None = None
        self._over = asyncio.Event()

    def take_end(self, body: bytes, error: UpstreamError | None) -> None:
        self.error = error
        self._over.set()

    async def fetch(
        self, client: HttpClient, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        await self.request(client, method, target, headers, body)
        try:
            await self._over.wait()
        finally:
            self.drop()


class Acknowledgement(AwaitedResponse):
    """A response of which only the status matters. Some servers open a stream and keep it."""

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        if self.events:
            self._over.set()
