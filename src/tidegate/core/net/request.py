"""`HttpRequest`, the interface between a server and the handlers, and the errors that handlers raise."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any

from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import encode
from tidegate.core.wire.jsonrpc import RequestId, RpcError

Header = tuple[bytes, bytes]

JSON_TYPE = b"application/json"


class HttpError(Exception):
    """Ends a request with a status. The body is a JSON-RPC error, since some clients show nothing else."""

    def __init__(
        self, status: int, error: str | RpcError, request_id: RequestId | None = None, headers: Sequence[Header] = ()
    ) -> None:
        self.status = status
        self.headers = headers
        cause = RpcError(jsonrpc.INVALID_REQUEST, error) if isinstance(error, str) else error
        self.body = jsonrpc.error_response(request_id, cause)


class ClientDisconnect(Exception):
    """The client closed its connection before the whole request had arrived."""


class HttpRequest(ABC):
    """One request and the means to answer it, on the gateway's own server or under ASGI."""

    method: str
    path: str
    query: str
    headers: dict[str, str]
    """By lower-case name. Repeated headers are joined: if we picked one, a proxy might have picked the other."""
    response_headers: list[Header]

    @property
    @abstractmethod
    def addresses(self) -> tuple[str, str]:
        """The peer's IP address, and the local one that it connected to. Either is empty if it is unknown."""

    @property
    def ports(self) -> tuple[int, int]:
        """The ports of `addresses`. Either is 0 if it is unknown."""
        return 0, 0

    @abstractmethod
    async def body(self, limit: int, setting: str = "the limit") -> bytes:
        """Read the whole body, once. One over `limit` gets a 413 whose message names `setting`."""

    def respond(self, status: int, value: Any = None, media_type: bytes = JSON_TYPE) -> Awaitable[None]:
        """Send a whole response. Bytes are sent as they are, None as no body, and anything else as JSON."""
        body = b"" if value is None else value if type(value) is bytes else encode(value)
        return self.send_response(status, body, media_type)

    @abstractmethod
    async def send_response(self, status: int, body: bytes, media_type: bytes) -> None:
        """Send a whole response whose body is already encoded."""

    @abstractmethod
    async def send_chunk(self, data: bytes, *, is_last: bool = False) -> None:
        """Send part of a streamed response, whose status is 200. This waits while the peer is not reading."""

    @abstractmethod
    async def wait_for_disconnect(self) -> None:
        """Return when the peer has disconnected."""

    def check_content_length(self, limit: int, setting: str) -> None:
        """Refuse a body that is declared to be over `limit`, before any of it is read."""
        length = self.headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > limit):
            raise too_large_error(limit, setting)


def too_large_error(limit: int, setting: str) -> HttpError:
    return HttpError(413, f"The message is over {setting} ({limit:,} bytes).")


def unavailable_error(problem: str) -> HttpError:
    """Return a 503 that asks the client to retry in a second."""
    return HttpError(503, problem, None, [(b"retry-after", b"1")])


def overloaded_error(reason: str) -> HttpError:
    return unavailable_error(f"The gateway is overloaded: {reason}. Nothing was done. Try again in a second.")
