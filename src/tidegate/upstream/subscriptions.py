"""Who wants to hear of which resource of one instance. The server is asked once for them all."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tidegate.core.background import Background
from tidegate.upstream.connection import Connection
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.exchange import Patience
from tidegate.upstream.listening import Listener
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from tidegate.wire.results import strip_claims
from tidegate.wire.revisions import SUBSCRIPTION_ID, Era

Subscriber = Callable[[Object], None]
"""Takes the params of each update."""

_PATIENCE = Patience.of(15.0)


class Subscriptions:
    def __init__(self, background: Background, on_gap: Callable[[], None]) -> None:
        self._background = background
        self._on_gap = on_gap
        self._by_uri: dict[str, set[Subscriber]] = {}
        self._connection: Connection | None = None
        self._listener: Listener | None = None
        self._listening: asyncio.Task[None] | None = None
        self._in_session: set[str] = set()
        self._changing = asyncio.Lock()

    def __bool__(self) -> bool:
        return bool(self._by_uri)

    def follow(self, connection: Connection) -> None:
        self._connection, self._in_session = connection, set()
        if connection.era is Era.MODERN:
            self._listener = Listener(connection, self._by_uri.keys(), self._take_gap)
            self._listening = self._background.spawn(self._listener.run())
        else:
            self._listening = self._background.spawn(self._align_all())
        self._tell_everyone()

    def stop_following(self) -> None:
        self._listener = None
        if self._listening:
            self._listening.cancel()

    async def add(self, uri: str, subscriber: Subscriber) -> None:
        self._by_uri.setdefault(uri, set()).add(subscriber)
        try:
            if self._listener is None:
                await self._align(uri)
            elif not await self._listener.covers(uri):
                raise RpcError(METHOD_NOT_FOUND, "")
        except BaseException as error:
            self.remove(uri, subscriber)
            if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
                raise RpcError(INVALID_PARAMS, "This resource cannot be subscribed to.") from None
            raise

    def remove(self, uri: str, subscriber: Subscriber) -> None:
        self._by_uri[uri].discard(subscriber)
        if self._by_uri[uri]:
            return
        del self._by_uri[uri]
        if self._listener:
            self._listener.reopen()
        else:
            self._background.spawn(self._align_quietly(uri))

    def take_notification(self, method: str, params: Object) -> None:
        if method == "notifications/subscriptions/acknowledged" and self._listener:
            self._listener.take_acknowledgement(params)
        elif method == "notifications/resources/updated" and type(params.get("uri")) is str:
            if type(params.get("_meta")) is dict:
                params["_meta"].pop(SUBSCRIPTION_ID, None)
            strip_claims(params)
            for uri in [uri for uri in self._by_uri if is_within(params["uri"], uri)]:
                for subscriber in list(self._by_uri[uri]):
                    subscriber(params)

    def _take_gap(self) -> None:
        self._on_gap()
        self._tell_everyone()

    def _tell_everyone(self) -> None:
        """Anything may have changed while nobody was listening."""
        for uri, subscribers in self._by_uri.items():
            for subscriber in subscribers:
                subscriber({"uri": uri})

    async def _align(self, uri: str) -> None:
        """Have the session subscribed if and only if somebody is."""
        async with self._changing:
            connection, in_session = self._connection, self._in_session
            assert connection
            if uri in self._by_uri and uri not in in_session:
                await connection.request("resources/subscribe", {"uri": uri}, _PATIENCE)
                in_session.add(uri)
            elif uri in in_session and uri not in self._by_uri:
                in_session.remove(uri)
                await connection.request("resources/unsubscribe", {"uri": uri}, _PATIENCE)

    async def _align_quietly(self, uri: str) -> None:
        with suppress(UpstreamError, RpcError):
            await self._align(uri)

    async def _align_all(self) -> None:
        for uri in list(self._by_uri):
            await self._align_quietly(uri)


def is_within(uri: str, whole: str) -> bool:
    """An update may name a part of the resource that was subscribed to."""
    rest = uri.removeprefix(whole)
    return uri.startswith(whole) and (not rest or rest[0] in "/?#" or whole.endswith("/"))
