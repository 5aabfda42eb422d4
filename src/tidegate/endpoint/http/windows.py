"""The windows of connected apps. A bridge opens one with a request, and it lasts for as long as that request does."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import msgspec

from tidegate.config.live import LiveConfig
from tidegate.core import clock
from tidegate.core.net.request import HttpError, HttpRequest
from tidegate.core.principal import Principal
from tidegate.core.session import Window
from tidegate.core.text import redact
from tidegate.core.wire import jsonrpc, sse
from tidegate.core.wire.window import HEADER, WindowRequest

MAX_WINDOWS = 100
_MAX_REQUEST_BYTES = 4_000_000


class WindowRegistry:
    """Opens windows for requests on the private socket, and finds the window that a later request names.

    With `uses_variables`, a window's variables fill the config's placeholders. `on_end` is called as a window ends.
    """

    def __init__(self, live_config: LiveConfig, on_end: Callable[[Window], None], *, uses_variables: bool) -> None:
        self._live_config, self._on_end, self._uses_variables = live_config, on_end, uses_variables
        self._windows: dict[tuple[Principal, str], Window] = {}
        self._stopping = asyncio.Event()

    def find(self, request: HttpRequest, principal: Principal) -> Window:
        window = self._windows.get((principal, request.headers[HEADER]))
        if window is None or any(request.addresses):
            raise HttpError(404, "Session not found: its window has closed.")
        return window

    async def serve(self, request: HttpRequest, principal: Principal, is_app: bool) -> None:
        """Open a window, and end it when the bridge disconnects, which it also does if it is killed."""
        # A window chooses its processes' environment, which only this machine's own user may do.
        if any(request.addresses) or HEADER not in request.headers:
            raise HttpError(404, "Nothing is here.")
        if request.method == "DELETE":
            self.find(request, principal).is_leaving.set()
            return await request.respond(200)
        window = self._new_window(await request.body(_MAX_REQUEST_BYTES))
        self._end(key := (principal, request.headers[HEADER]))
        if len(self._windows) >= MAX_WINDOWS:
            raise HttpError(429, f"{MAX_WINDOWS} windows are open, which is the limit. Close one.")
        self._windows[key] = window
        is_over = asyncio.Event()
        window.on_end.append(is_over.set)
        waits = [*map(asyncio.create_task, (request.wait_for_disconnect(), is_over.wait(), self._stopping.wait()))]
        try:
            request.response_headers.append((b"content-type", b"text/event-stream"))
            await request.send_chunk(sse.KEEP_ALIVE)
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await request.send_chunk(b"", is_last=True)
        finally:
            for wait in waits:
                wait.cancel()
            window.is_leaving.set()
            # At a shutdown, the window's running calls may finish.
            if self._windows.get(key) is window and not self._stopping.is_set():
                self._end(key)

    def end_for(self, principal: Principal) -> None:
        for key in [key for key in self._windows if key[0] == principal]:
            self._end(key)

    def end_streams(self) -> None:
        """Answer the bridges, so that a shutdown need not wait for them."""
        self._stopping.set()

    def _end(self, key: tuple[Principal, str]) -> None:
        if window := self._windows.pop(key, None):
            self._on_end(window)
            window.end()

    def _new_window(self, body: bytes) -> Window:
        try:
            sent = msgspec.convert(jsonrpc.parse(body), WindowRequest)
        except (msgspec.ValidationError, jsonrpc.RpcError):
            raise HttpError(400, "The window's description cannot be read. Restart the app.") from None
        config, now = self._live_config.current, clock.monotonic()
        secrets = config.gateway_secrets()
        environment = {
            name: value
            for name, value in sent.environment.items()
            if not name.startswith("TIDEGATE_") and redact(value, secrets) == value
        }
        folder = Path(sent.folder) if sent.folder else None
        window = Window(
            is_private=True,
            folders=(folder,) if folder else (),
            call_timeout=sent.call_timeout,
            folder=folder,
            environment=environment,
            variables=environment | sent.variables if self._uses_variables else None,
            search_path=sent.search_path,
            list_deadline=now + sent.start_wait,
            opened_at=now,
            umask=sent.umask,
            has_one_project=sent.has_one_project,
            app=sent.app,
        )
        window.resume(sent.used_servers, config.servers)
        return window
