"""The answer to an MCP request: one JSON body if it is quick and quiet, and a stream if not."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from tidegate.core.verdict import VERDICT_KEY
from tidegate.endpoint.http.request import Request
from tidegate.wire import sse
from tidegate.wire.codec import Object

_WATCH_AFTER = 0.03
_STREAM_AFTER = 1.0
_KEEP_ALIVE_EVERY = 15.0
_MAX_BACKLOG = 8_000_000
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Nursery:
    """One timer for all new replies, since most are over before they need looking after."""

    def __init__(self) -> None:
        self._newest: set[Reply] = set()
        self._older: set[Reply] = set()
        self._is_ticking = False

    def add(self, reply: "Reply") -> set["Reply"]:
        """Gives the set that the reply is to leave when it is over."""
        self._newest.add(reply)
        if not self._is_ticking:
            self._is_ticking = True
            asyncio.get_running_loop().call_later(_WATCH_AFTER, self._tick)
        return self._newest

    def _tick(self) -> None:
        for reply in self._older:
            reply.watch()
        self._older, self._newest = self._newest, set()
        self._is_ticking = bool(self._older)
        if self._is_ticking:
            asyncio.get_running_loop().call_later(_WATCH_AFTER, self._tick)


class Reply:
    # Most replies need none of this, so it is set only on those that do.
    _is_streaming = _is_over = _is_hung_up = _is_news = False
    _watcher: asyncio.Task[None] | None = None
    _writer: asyncio.Task[None] | None = None
    _timer: asyncio.TimerHandle | None = None
    _expires_at: float | None = None
    _expiry_timer: asyncio.TimerHandle | None = None
    _backlog: bytearray
    on_hang_up: Callable[[], None] | None = None

    def __init__(self, request: Request, nursery: Nursery, *, may_stream: bool) -> None:
        self._request = request
        self._may_stream = may_stream
        self._young = nursery.add(self)

    def notify(self, message: Object) -> bool:
        return self._write(sse.frame(message))

    def stream_notifications(self, until: float | None) -> None:
        """End when the client's token expires, or when the client falls too far behind.

        Nothing more is sent then, and `on_hang_up` stops what feeds the stream.
        """
        self._is_news, self._expires_at = True, until
        if until is not None:
            loop = asyncio.get_running_loop()
            self._expiry_timer = loop.call_later(until - time.time(), self._expire)

    def keep_alive(self) -> None:
        """Balancers cut a silent stream, and some hold its headers back until it has a body."""
        self._write(sse.KEEP_ALIVE)

    async def finish(self, status: int, answer: Any) -> None:
        """Send the last message. With None, the request was cancelled and gets no response."""
        if answer is None:
            self.keep_alive()
        self._is_over = True
        if self._is_streaming:
            if self._writer:
                await self._writer
            last = b"" if answer is None else sse.frame(answer)
            await self._request.send_part(last, is_last=True)
        else:
            if type(answer) is dict and (seconds := _retry_after(answer)):
                self._request.response_headers.append((b"retry-after", b"%d" % seconds))
            await self._request.respond(202 if answer is None else status, answer)

    def close(self) -> None:
        self._is_over = True
        self._young.discard(self)
        if self._timer:
            self._timer.cancel()
        if self._expiry_timer:
            self._expiry_timer.cancel()
        if self._watcher:
            self._watcher.cancel()
        if self._writer:
            self._writer.cancel()

    def _write(self, data: bytes) -> bool:
        if self._is_over or not self._may_stream or self._is_hung_up:
            return False
        if self._expires_at is not None and self._expires_at <= time.time():
            # The timer is late after the machine has slept.
            asyncio.get_running_loop().call_soon(self._expire)
            return False
        if not self._is_streaming:
            self._is_streaming, self._backlog = True, bytearray()
            self._request.response_headers += _STREAM_HEADERS
        # A client that has stopped reading loses notifications, and holds nobody up.
        if has_room := len(self._backlog) < _MAX_BACKLOG:
            self._backlog += data
        elif self._is_news:  # Its end tells the client that it has missed some.
            asyncio.get_running_loop().call_soon(self._hang_up)
        if self._writer is None:
            self._writer = asyncio.create_task(self._flush())
        return has_room

    async def _flush(self) -> None:
        while self._backlog:
            body, self._backlog = bytes(self._backlog), bytearray()
            await self._request.send_part(body)
        self._writer = None

    def watch(self) -> None:
        self._young = set()
        self._watcher = asyncio.create_task(self._await_hang_up())
        self._timer = asyncio.get_running_loop().call_later(_STREAM_AFTER, self._tick)

    def _tick(self) -> None:
        self.keep_alive()
        # All streams keep the same beat, so that an idle gateway wakes once for them all.
        loop = asyncio.get_running_loop()
        now = loop.time()
        beat = (now // _KEEP_ALIVE_EVERY + 1) * _KEEP_ALIVE_EVERY
        is_this_one = beat - now < _KEEP_ALIVE_EVERY / 100
        self._timer = loop.call_at(beat + is_this_one * _KEEP_ALIVE_EVERY, self._tick)

    async def _await_hang_up(self) -> None:
        await self._request.hung_up()
        self._hang_up()

    def _expire(self) -> None:
        self._expires_at = None
        self.keep_alive()  # Or a reply that has said nothing yet would end as a 202.
        self._hang_up()

    def _hang_up(self) -> None:
        self._is_hung_up = True
        if self.on_hang_up and not self._is_over:
            self.on_hang_up()


def _retry_after(response: Object) -> int | None:
    """A verdict is for the model, and so comes with status 200. This is for the client."""
    result = response.get("result")
    holder = result.get("_meta") if result is not None else response["error"].get("data")
    verdict = holder.get(VERDICT_KEY) if type(holder) is dict else None
    seconds = verdict.get("retryAfter") if type(verdict) is dict else None
    return seconds if type(seconds) is int else None
