"""The HTTP+SSE transport of 2024-11-05: one event stream from the server, and a POST for each message to it."""

import asyncio
from collections.abc import Mapping

from tidegate.config.addresses import Remote
from tidegate.core.net.client import AwaitedResponse, HttpClientError, ResponseReader
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.sse import Event
from tidegate.upstream.errors import Disconnected, StaleConnection, Unavailable, UpstreamError, UpstreamHttpError
from tidegate.upstream.transports.base import DuplexTransport, Receiver, deliver
from tidegate.upstream.transports.http import SESSION_LOST_MESSAGE, Credential, open_client, translate

_OPEN_TIMEOUT = 10
_ACK_TIMEOUT = 10


class SseTransport(DuplexTransport):
    """Speaks to a server that has only the deprecated transport. The session ends when its stream does."""

    def __init__(self, remote: Remote, max_message: int, receiver: Receiver, credential: Credential | None) -> None:
        self._credential = credential
        self._client = open_client(remote, credential)
        self._max_message = max_message
        self._receiver = receiver
        self._stream = _SseStream(max_message, receiver)
        self._post_target = ""
        self._background = TaskSet()

    async def open(self, error_detail: str) -> None:
        """Open the stream and wait for the endpoint to post to. `error_detail` explains a server that names none."""
        target = self._client.target
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT):
                endpoint = await self._open_stream(target)
                location = self._stream.location
                if location and (target := self._client.resolve_same_origin(target, location) or ""):
                    self._stream = _SseStream(self._max_message, self._receiver)
                    endpoint = await self._open_stream(target)
        except TimeoutError:
            endpoint = None
        except HttpClientError as error:
            raise translate(error) from None
        if endpoint is None:
            raise self._auth_error(self._stream) or UpstreamHttpError(self._stream.status, error_detail)
        self._post_target = self._client.resolve_same_origin(target, endpoint) or ""
        if not self._post_target:
            raise Unavailable("asks for messages on another origin, where its headers may not go")

    async def _open_stream(self, target: str) -> bytes | None:
        await self._stream.request(self._client, "GET", target, {"accept": "text/event-stream"}, b"")
        return await self._stream.endpoint

    async def send(self, message: Object, headers: Mapping[str, str] | None = None) -> None:
        if "method" in message and "id" in message:
            # Some servers acknowledge a request only once they have answered it.
            self._background.spawn(self._post_request(message))
        else:
            await asyncio.wait([self._background.spawn(self._post(message))], timeout=_ACK_TIMEOUT)

    async def close(self) -> None:
        self._stream.abort()
        await self._background.cancel()
        self._client.close()

    async def _post_request(self, message: Object) -> None:
        if error := await self._post(message):
            self._receiver.fail(message["id"], error)

    async def _post(self, message: Object) -> UpstreamError | None:
        response = AwaitedResponse(self._max_message)
        headers = {"content-type": "application/json"}
        try:
            await response.fetch(self._client, "POST", self._post_target, headers, encode(message))
        except HttpClientError as error:
            return translate(error)
        except UpstreamError as error:
            return error
        if response.status == 404:
            return StaleConnection(SESSION_LOST_MESSAGE)
        if response.status >= 300:
            return self._auth_error(response) or UpstreamHttpError(response.status)
        return translate(response.error) if response.error else None

    def _auth_error(self, response: ResponseReader) -> UpstreamError | None:
        if not (self._credential and response.status in (401, 403)):
            return None
        error = self._credential.handle_auth_failure(response, may_retry=True)
        return error or StaleConnection("refused a token, which is being renewed")


class _SseStream(ResponseReader):
    def __init__(self, max_message: int, receiver: Receiver) -> None:
        super().__init__(max_message)
        self.endpoint: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._receiver = receiver

    def handle_event(self, event: Event) -> None:
        if event.name == b"endpoint" and not self.endpoint.done():
            self.endpoint.set_result(event.data.strip())
        elif event.name == b"message":
            deliver(event.data, self._receiver)

    def handle_end(self, body: bytes, error: HttpClientError | None) -> None:
        if self.endpoint.done():
            self._receiver.end(translate(error) if error else Disconnected("closed its stream"))
        else:
            self.endpoint.set_result(None)
