"""One socket, which hands each response to a reader as it arrives."""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from tidegate.upstream.errors import Disconnected, FailureCode, UpstreamError
from tidegate.upstream.floods import FLOOD_MIN_BYTES, pause_if_flooded

Headers = dict[bytes, bytes]

_MAX_HEAD_BYTES = 256_000


class ResponseHandler(Protocol):
    def on_head(self, status: int, headers: Headers) -> None: ...

    def on_data(self, chunk: bytes) -> None: ...

    def on_end(self, error: UpstreamError | None) -> None: ...


class HttpConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_idle: Callable[["HttpConnection"], None]) -> None:
        self.idle_since = 0.0
        self.reader: ResponseHandler | None = None
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        self._headers: Headers = {}
        self._head_size = 0
        self._in_body = False

    def start(self, request: bytes, reader: ResponseHandler) -> None:
        self.reader = reader
        self._head_size = 0
        self._in_body = False
        # With the others of this turn of the loop: waking a reader costs more than writing to it.
        self._loop.call_soon(self._write, request)

    def abort_response(self, reader: ResponseHandler) -> None:
        """Hang up on this reader's response, unless it has ended already."""
        if self.reader is reader:
            self.reader = None
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if len(data) > FLOOD_MIN_BYTES and self._headers.get(b"content-length") is None:
            pause_if_flooded(self.transport, data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(
                UpstreamError("answered with something other than HTTP/1.1", FailureCode.WRONG_URL)
            )
        if not self._in_body:
            self._head_size += len(data)
            if self._head_size > _MAX_HEAD_BYTES:
                self._fail(UpstreamError("answered with endless headers", FailureCode.WRONG_URL))

    def connection_lost(self, exc: Exception | None) -> None:
        if self.reader is None:
            return
        framed = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        if self._in_body and not framed and exc is None:
            reader, self.reader = self.reader, None
            reader.on_end(None)
        self._fail(Disconnected("closed the connection before it had answered"))

    def _write(self, request: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(request)

    def _fail(self, error: UpstreamError) -> None:
        reader, self.reader = self.reader, None
        self.transport.abort()
        if reader:
            reader.on_end(error)

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        self._headers = {}
        if self.reader is None:
            self.transport.abort()  # Nobody asked for this, and the next caller must not get it.

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) == b"www-authenticate" and name in self._headers:
            value = self._headers[name] + b", " + value
        self._headers[name] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if self.reader and status >= 200:
            self._in_body = True
            self.reader.on_head(status, self._headers)

    def on_body(self, chunk: bytes) -> None:
        if self.reader:
            self.reader.on_data(chunk)

    def on_message_complete(self) -> None:
        reader = self.reader
        if reader is None or not self._in_body:
            return
        self.reader = None
        if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self._on_idle(self)
        else:
            self.transport.abort()
        reader.on_end(None)
