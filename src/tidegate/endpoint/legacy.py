"""Towards clients of the four revisions that open with `initialize`."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from tidegate.catalog.kinds import Kind
from tidegate.core.call import Call, Caller, Notify
from tidegate.endpoint.asking import Asking
from tidegate.endpoint.front import Front
from tidegate.endpoint.intake import names_an_app, plain_params, traits_of
from tidegate.endpoint.judged import handle_and_tell
from tidegate.endpoint.line import Line
from tidegate.endpoint.running import Running
from tidegate.endpoint.tasks import legacy as tasks
from tidegate.pipeline.rounds import converse
from tidegate.upstream.watchers import Watcher
from tidegate.wire import jsonrpc, levels, revisions
from tidegate.wire.codec import Object, encode
from tidegate.wire.downgrade import downgrade
from tidegate.wire.jsonrpc import INVALID_REQUEST, RpcError
from tidegate.wire.revisions import LEGACY, Era

MAX_BATCH = 1000
MAX_BATCH_BYTES = 64_000_000

_NEWS = frozenset(kind.changed for kind in Kind)
_OF_THE_OTHER_ERA = ("inputResponses", "requestState")


class Session:
    """One client's session: what it said of itself, what it asked to hear, and what is running."""

    def __init__(self, front: Front, origin: Caller, initialize: Object) -> None:
        params = initialize.get("params") or {}
        asked, capabilities = params.get("protocolVersion"), params.get("capabilities")
        if type(asked) is not str:
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.protocolVersion must be a string.")
        self.revision = asked if asked in LEGACY else LEGACY[0]
        traits = traits_of(Era.LEGACY, capabilities if type(capabilities) is dict else {})
        is_app = origin.is_app or names_an_app(params.get("clientInfo"))
        self.caller = origin._replace(traits=traits, is_app=is_app)
        self.running = Running()
        self._pipeline = front.pipeline
        self._asking = Asking(self.revision, front.pipeline.replica)
        has_tasks = self.revision == tasks.REVISION
        self._tasks = (
            tasks.SessionTasks(front, self.caller, self._asking, self._tell) if has_tasks else None
        )
        self._log_level = levels.UNASKED
        self._subscriptions: dict[str, Callable[[], None]] = {}
        self._stream: tuple[Notify, asyncio.Event] | None = None
        self._has_news = True

    @property
    def is_busy(self) -> bool:
        return len(self.running) > 0 or self._stream is not None

    async def greet(self) -> Object:
        greeting = {"protocolVersion": self.revision, "serverInfo": revisions.GATEWAY_INFO}
        description = await self._pipeline.snapshot.overview.describe(self.caller)
        if self._tasks:
            description["capabilities"]["tasks"] = tasks.CAPABILITY
        return greeting | description

    async def take(self, message: Object, notify: Notify) -> Object | None:
        """Act on a well-formed message, and give its response if it has one."""
        if "method" not in message:
            self._asking.take_response(message)
        elif "id" in message:
            return await self.running.respond(message["id"], self._answer(message, notify))
        elif message["method"] == "notifications/cancelled":
            self.running.cancel((message.get("params") or {}).get("requestId"))
        elif message["method"] == "notifications/roots/list_changed":
            self._pipeline.tell_of_new_roots(self.caller)
        return None

    async def take_batch(self, batch: list[Any], notify: Notify) -> list[Object]:
        if self.revision > revisions.WITH_BATCHES:
            raise RpcError(INVALID_REQUEST, f"Revision {self.revision} has no batches.")
        if not 0 < len(batch) <= MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"A batch holds 1 to {MAX_BATCH} messages.")
        room = MAX_BATCH_BYTES

        async def take_one(message: Any) -> Object | None:
            nonlocal room
            try:
                jsonrpc.check(message)
                response = await self.take(message, notify)
                if response and (room < 0 or (room := room - len(encode(response))) < 0):
                    raise RpcError(
                        INVALID_REQUEST, "This ran, but the batch's answer is too large."
                    )
            except RpcError as error:
                return jsonrpc.error_response(jsonrpc.id_of(message), error)
            return response

        return [response for response in await asyncio.gather(*map(take_one, batch)) if response]

    async def prepare_stream(self) -> None:
        """Before the client is told that its stream is open."""

    async def stream(self, notify: Notify) -> None:
        """Pass on news until the session ends, or a newer stream takes this one's place."""
        if not self._has_news:
            return
        if self._stream:
            self._stream[1].set()
        stream = self._stream = notify, asyncio.Event()
        ask = partial(self._asking.ask, self._tell)
        watcher = Watcher(self.caller, _NEWS, self._tell, ask, lambda: self._log_level)
        try:
            with self._pipeline.fleet.watchers.adding(watcher):
                await stream[1].wait()
        finally:
            if self._stream is stream:
                self._stream = None

    def stop_news(self) -> None:
        """End the stream, and any that is just about to open."""
        self._has_news = False
        if self._stream:
            self._stream[1].set()

    def drop_subscriptions(self) -> None:
        while self._subscriptions:
            self._subscriptions.popitem()[1]()

    def end(self, reason: str = "The session has ended.") -> None:
        self.stop_news()
        self.drop_subscriptions()
        self.running.end(reason)
        self._asking.end(reason)

    async def _answer(self, message: Object, notify: Notify) -> Object:
        asked = (message.get("params") or {}).get("_meta") or {}
        method, params = message["method"], plain_params(message)
        if (
            method != "tools/call"
            and (own := await self._own_answer(method, params, notify)) is not None
        ):
            return own
        for field in _OF_THE_OTHER_ERA:
            params.pop(field, None)
        line = Line(notify, self._tell)
        call = Call(self.caller, method, params, line, None, self._log_level)
        if "task" in params:
            wishes = params.pop("task")
            if self._tasks and method == "tools/call":
                return await self._tasks.begin(call, wishes)
        wants_word = asked.get(revisions.TELL_JUDGED) is True
        tell = partial(notify, jsonrpc.notification(revisions.JUDGED)) if wants_word else None
        result = await handle_and_tell(self._pipeline, call, tell)
        if result["resultType"] != "complete":
            ask = partial(self._asking.ask, line)
            result = await converse(self._pipeline, call, result, ask, line.restart)
        return downgrade(method, result, self.revision)

    async def _own_answer(self, method: str, params: Object, notify: Notify) -> Object | None:
        """For what concerns the session, and is no call."""
        if method == "initialize":
            raise RpcError(INVALID_REQUEST, "initialize cannot be part of a batch.")
        if self._tasks and method in tasks.METHODS:
            return await self._tasks.answer(method, params, notify)
        if method == "logging/setLevel":
            self._log_level = levels.checked_level(params.get("level"))
        elif method == "resources/subscribe":
            end = await self._pipeline.subscribe(self.caller, params.get("uri"), self._tell)
            self._hold(params["uri"], end)
        elif method == "resources/unsubscribe":
            self._unsubscribe(str(params.get("uri")))
        elif method != "ping":
            return None
        return {}

    def _hold(self, uri: str, end: Callable[[], None]) -> None:
        self._unsubscribe(uri)
        self._subscriptions[uri] = end

    def _unsubscribe(self, uri: str) -> None:
        if end := self._subscriptions.pop(uri, None):
            end()

    def _tell(self, message: Object) -> bool:
        return self._stream is not None and self._stream[0](message) is not False
