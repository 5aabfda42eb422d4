"""One request on a connection, and its response."""

import asyncio
import re
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

from tidegate.endpoint.http.request import (
    ClientDisconnect,
    HttpRequest,
    overloaded_error,
    too_large_error,
)
from tidegate.endpoint.http.server import traffic

if TYPE_CHECKING:
    from tidegate.endpoint.http.server.peer import ServerConnection

SMALL_BODY_BYTES = 64_000
"""No more of one is read until its sender is known and it is asked for."""

_CONTROL_CHARS = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class RequestCycle(HttpRequest):
    task: asyncio.Task[None]

    def __init__(
        self,
        connection: "ServerConnection",
        method: str,
        path: str,
        query: str,
        headers: dict[str, str],
    ) -> None:
        super().__init__(method, path, query, headers)
        self.is_http10 = self.should_close = False
        """`is_old` is for HTTP/1.0, which nginx speaks unless it is told otherwise."""
        self.body_complete = self.is_awaiting_body = False
        self.response_started = self.response_queued = self.response_complete = False
        self.reserved_bytes = self._size = 0
        """`counted` is its part of all large bodies. Its parsed form lives until it is answered."""
        self._waiter: asyncio.Future[None] | None = None
        self._connection = connection
        self._body: bytes | bytearray = b""

    @property
    def addresses(self) -> tuple[str, str]:
        ends = map(self._connection.transport.get_extra_info, ("peername", "sockname"))
        peer, own = (end[0] if type(end) is tuple else "" for end in ends)
        return peer, own

    def feed_body(self, chunk: bytes) -> None:
        # Not a list: one of tiny chunks is many times their size.
        if self._size and type(self._body) is bytes:
            self._body = bytearray(self._body)
        self._body += chunk
        self._size += len(chunk)
        if self.is_awaiting_body:
            self.wake()
        elif self._size > SMALL_BODY_BYTES:
            self._connection.set_reading_paused(True)

    def expects_bytes(self, size: int) -> bool:
        """Whether that many more bytes are sure to belong to its body."""
        length = self.headers.get("content-length", "")
        is_known = length.isdecimal() and len(length) < 19 and not self.response_complete
        return is_known and self._size + size <= int(length)

    def abandon(self) -> None:
        """Its body is malformed, and the connection answers for it."""
        self.response_complete = True
        self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def body(self, limit: int, setting: str = "the limit") -> bytes:
        if not self.body_complete or self._size > SMALL_BODY_BYTES:
            await self._wait_for_body(limit, setting)
        if self._size > limit:
            raise too_large_error(limit, setting)
        whole, self._body = bytes(self._body), b""
        return whole

    async def send_response(self, status: int, body: bytes, media_type: bytes) -> None:
        if body:
            framing = b"content-length: %d\r\ncontent-type: %b\r\n" % (len(body), media_type)
        else:
            framing = b"" if status in (204, 304) else b"content-length: 0\r\n"
        head = self._build_head(status, framing)
        # With the others of this turn of the loop: waking a reader costs more than writing to it.
        self.response_queued, whole = True, head if self.method == "HEAD" else head + body
        self._connection.server_state.loop.call_soon(self._write, whole, True)

    async def send_chunk(self, data: bytes, *, is_last: bool = False) -> None:
        await self._connection.writable.wait()
        if not self.is_http10:
            data = (data and b"%x\r\n%b\r\n" % (len(data), data)) + b"0\r\n\r\n" * is_last
        if not self.response_started:
            data = (
                self._build_head(200, b"" if self.is_http10 else b"transfer-encoding: chunked\r\n")
                + data
            )
        self._write(data, is_last=is_last)

    async def wait_for_disconnect(self) -> None:
        while not self._connection.is_disconnected:
            await self._wait_for_wake()

    async def _wait_for_body(self, limit: int, setting: str) -> None:
        self.check_content_length(limit, setting)
        is_expecting = self.headers.get("expect", "").lower() == "100-continue"
        if is_expecting and not (self._size or self.is_http10):
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n", is_last=False)
        self.is_awaiting_body = True
        self._connection.set_reading_paused(False)
        try:
            while self._size <= limit:
                self._reserve_body_bytes()
                if self.body_complete:
                    return
                if self._connection.is_disconnected or self.response_complete:
                    raise ClientDisconnect
                await self._wait_for_wake()
        finally:
            self.is_awaiting_body = False

    def _reserve_body_bytes(self) -> None:
        state = self._connection.server_state
        if self._size > SMALL_BODY_BYTES:
            others = state.large_body_bytes - self.reserved_bytes
            if others and others + self._size > traffic.MAX_LARGE_BODY_BYTES:
                raise overloaded_error("it holds too many large requests")
            state.large_body_bytes, self.reserved_bytes = others + self._size, self._size

    async def _wait_for_wake(self) -> None:
        self._waiter = self._connection.server_state.loop.create_future()
        await self._waiter

    def _build_head(self, status: int, framing: bytes) -> bytes:
        head = status_and_date_lines(status, time.time() // 1) + framing
        for name, value in self.response_headers:
            if _CONTROL_CHARS.search(value):
                raise ValueError(f"The header {name!r} has a control character.")
            head += b"%b: %b\r\n" % (name, value)
        self.response_started = True
        # One that was never told to go on may or may not send its body.
        if self._connection.server_state.is_draining or not (
            self.body_complete or "expect" not in self.headers
        ):
            self.should_close = True
        return head + (b"connection: close\r\n\r\n" if self.should_close else b"\r\n")

    def _write(self, data: bytes, is_last: bool) -> None:
        connection = self._connection
        if not (self.response_complete or connection.transport.is_closing()):
            connection.transport.write(data)
            if is_last:
                self.response_complete, self._body = True, b""
                connection.on_response_complete(should_close=self.should_close)


@lru_cache(maxsize=16)
def status_and_date_lines(status: int, second: float) -> bytes:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {date}\r\n".encode()
