"""The `subscriptions/listen` stream, without which a modern server reports no changes."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from tidegate.core.tasks import TaskSet, wait_until_set
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import METHOD_NOT_FOUND, RpcError
from tidegate.upstream.client.connection import UpstreamConnection
from tidegate.upstream.errors import UpstreamError

_INITIAL_BACKOFF, _MAX_BACKOFF = 0.2, 30.0
_ACK_TIMEOUT = 5.0


class ChangeStream:
    """Keeps a stream open for changes to a server's lists and to the resources in `uris`.

    `uris` is a live view, and `reopen` must be called when it changes. `on_gap` is called after a stream was lost, when
    changes may have been missed.
    """

    def __init__(self, connection: UpstreamConnection, uris: Collection[str], on_gap: Callable[[], None]) -> None:
        self._connection = connection
        self._uris = uris
        self._on_gap = on_gap
        self._list_filters = {
            f"{capability}ListChanged": True
            for capability in ("tools", "prompts", "resources")
            if connection.server_capabilities.get(capability, {}).get("listChanged")
        }
        self._requested_uris: Collection[str] = ()
        self._accepted_uris: Collection[str] = ()
        self._is_supported = True
        self._wakeup = asyncio.Event()
        self._acknowledged = asyncio.Event()
        self._opened = asyncio.Event()

    def reopen(self) -> None:
        self._wakeup.set()

    async def confirm_subscription(self, uri: str) -> bool:
        """Wait until the server has been asked about this resource, and return whether it accepted."""
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _ACK_TIMEOUT):
                while self._is_supported and uri not in self._requested_uris:
                    self.reopen()
                    await self._opened.wait()
        return self._is_supported and uri in self._accepted_uris

    def handle_ack(self, params: Object) -> None:
        uris = value_at(params, ("notifications", "resourceSubscriptions"))
        self._accepted_uris = {uri for uri in uris if type(uri) is str} if type(uris) is list else ()
        self._acknowledged.set()

    async def run(self) -> None:
        """Keep the stream open, with backoff, until this is cancelled or the server proves to have no such method."""
        streams, backoff = TaskSet(), _INITIAL_BACKOFF
        stream: asyncio.Task[None] | None = None
        try:
            while self._is_supported:
                started_at, old = time.monotonic(), stream
                stream = await self._open(streams)
                if old and old.done():
                    self._on_gap()
                elif old:
                    old.cancel()  # Only now, so that nothing falls between the two.
                while self._requested_uris == set(self._uris) and not (stream and stream.done()):
                    self._wakeup.clear()
                    await self._wakeup.wait()
                if stream and stream.done():
                    was_stable = time.monotonic() > started_at + _MAX_BACKOFF
                    backoff = _INITIAL_BACKOFF if was_stable else min(backoff * 2, _MAX_BACKOFF)
                    await asyncio.sleep(backoff)
        finally:
            await streams.cancel()

    async def _open(self, streams: TaskSet) -> asyncio.Task[None] | None:
        requested, stream = set(self._uris), None
        if filters := self._list_filters | ({"resourceSubscriptions": sorted(requested)} if requested else {}):
            acknowledged = self._acknowledged = asyncio.Event()
            stream = streams.spawn(self._listen(filters, acknowledged))
            await wait_until_set(acknowledged, _ACK_TIMEOUT)
        self._requested_uris = requested
        self._opened.set()
        self._opened = asyncio.Event()
        return stream

    async def _listen(self, filters: Object, acknowledged: asyncio.Event) -> None:
        try:
            await self._connection.request("subscriptions/listen", {"notifications": filters}, None)
        except RpcError as error:
            self._is_supported = error.code != METHOD_NOT_FOUND
        except UpstreamError:
            pass
        acknowledged.set()
        self._wakeup.set()
