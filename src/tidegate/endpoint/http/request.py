"""One HTTP request, and the plain ways to answer it."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

from tidegate.wire import jsonrpc
from tidegate.wire.codec import encode
from tidegate.wire.jsonrpc import RequestId, RpcError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Header = tuple[bytes, bytes]

_JSON = b"application/json"


class HttpError(Exception):
    """Answered with its status, and a JSON-RPC error for the clients that show nothing else."""

    def __init__(
        self,
        status: int,
        error: str | RpcError,
        request_id: RequestId | None = None,
        headers: Sequence[Header] = (),
    ) -> None:
        self.status = status
        self.headers = headers
        cause = RpcError(jsonrpc.INVALID_REQUEST, error) if isinstance(error, str) else error
        self.body = jsonrpc.error_response(request_id, cause)


class Gone(Exception):
    """The client hung up before it had said everything."""


class Request:
    __slots__ = ("headers", "method", "receive", "response_headers", "scope", "send")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.method: str = scope["method"]
        pairs = scope["headers"]
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in pairs
        }
        if len(self.headers) < len(pairs):
            self._join_repeated_headers()
        self.response_headers: list[Header] = []

    async def body(self, limit: int, setting: str = "the limit") -> bytes:
        length = self.headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > limit):
            raise _too_large(limit, setting)
        chunks, size = [], 0
        while True:
            event = await self.receive()
            if event["type"] != "http.request":
                raise Gone
            chunks.append(event.get("body", b""))
            size += len(chunks[-1])
            if size > limit:
                raise _too_large(limit, setting)
            if not event.get("more_body"):
                return b"".join(chunks)

    @property
    def query(self) -> str:
        query: bytes = self.scope["query_string"]
        return query.decode("latin-1")

    async def respond(self, status: int, value: Any = None, media_type: bytes = _JSON) -> None:
        body = b"" if value is None else value if type(value) is bytes else encode(value)
        headers = self.response_headers
        if status not in (204, 304):
            headers.append((b"content-length", b"%d" % len(body)))
        if body:
            headers.append((b"content-type", media_type))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": body})

    def _join_repeated_headers(self) -> None:
        """As HTTP defines it. Taking one of them, we might check another than a balancer read."""
        values: dict[str, list[str]] = {}
        for name, value in self.scope["headers"]:
            values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
        self.headers = {name: ", ".join(parts) for name, parts in values.items()}


def _too_large(limit: int, setting: str) -> HttpError:
    return HttpError(413, f"The message is over {setting} ({limit:,} bytes).")
