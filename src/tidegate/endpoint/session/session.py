"""Sessions, for clients that begin with `initialize`, and the store that holds them by id."""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

from tidegate.catalog.kinds import ListKind
from tidegate.core import clock
from tidegate.core.call import Call, Caller, ClientTraits, Notify
from tidegate.core.conversation import CONVERSATION_KEY
from tidegate.core.net.request import HttpError
from tidegate.core.principal import Principal
from tidegate.core.session import APP_CALL_TIMEOUT, ClientSession, Window
from tidegate.core.wire import jsonrpc, levels, revisions
from tidegate.core.wire.capabilities import ROOTS, parsed
from tidegate.core.wire.codec import Object, encode, value_at
from tidegate.core.wire.downgrade import downgrade
from tidegate.core.wire.jsonrpc import INVALID_REQUEST, RpcError
from tidegate.core.wire.questions import folders_of_roots
from tidegate.core.wire.revisions import LEGACY, Era
from tidegate.core.wire.window import USED_SERVERS_KEY
from tidegate.endpoint.requests import ActiveRequests, client_traits_for, is_known_app, sanitize_params
from tidegate.endpoint.session.channel import ClientChannel, OutboundRequests
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks import session as tasks
from tidegate.pipeline.questions.input_loop import drive_to_completion

MAX_BATCH_MESSAGES = 1000
MAX_BATCH_BYTES = 64_000_000
MAX_SESSIONS_PER_PRINCIPAL = 2_000
IDLE_SECONDS = 24 * 3600
SUBSCRIPTION_IDLE_SECONDS = 1800
"""After this long with no stream, a session's subscriptions no longer keep a server running."""

_LIST_CHANGED_METHODS = frozenset(kind.changed_method for kind in ListKind)
_ROOTS_TIMEOUT = 3.0
_STATELESS_ONLY_PARAMS = ("inputResponses", "requestState")
_PLAIN_RESULT_FIELDS = {"resultType", "content", "isError", "_meta"}
"""A tool result with no other field is the same in the newest session revision, but for its `resultType`."""


class Session:
    """One client's session: its revision and capabilities, its subscriptions, its stream and its running requests."""

    def __init__(self, state: EndpointState, caller: Caller, initialize: Object) -> None:
        params = initialize.get("params") or {}
        requested, capabilities = params.get("protocolVersion"), params.get("capabilities")
        if type(requested) is not str:
            raise RpcError(jsonrpc.INVALID_PARAMS, "params.protocolVersion must be a string.")
        self.revision = requested if requested in LEGACY else LEGACY[0]
        traits = client_traits_for(Era.LEGACY, capabilities if type(capabilities) is dict else {})
        is_app = caller.is_app or is_known_app(params.get("clientInfo"))
        self.opened_by = caller
        """The caller as HTTP knows it, without what `initialize` adds."""
        # A window, or a host on stdio, has a session already, which outlasts this one.
        self._own_session = None if caller.session else _new_client_session(traits, is_app=is_app)
        if self._own_session and type(used := value_at(params, ("_meta", USED_SERVERS_KEY))) is list:
            self._own_session.resume(used, state.pipeline.snapshot.servers)
        self.caller = caller._replace(traits=traits, is_app=is_app, session=caller.session or self._own_session)
        self._needs_roots = isinstance(caller.session, Window) and _has_roots(traits)
        self._roots_lookup: asyncio.Future[None] | None = None
        self.active_requests = ActiveRequests()
        self._pipeline = state.pipeline
        self._outbound_requests = OutboundRequests(self.revision, state.pipeline.replica_id)
        self._tasks: tasks.SessionTasks | None = None
        if self.revision == tasks.REVISION:
            self._tasks = tasks.SessionTasks(state, self.caller, self._outbound_requests, self._send_on_stream)
        self._log_level = levels.UNASKED
        self._subscriptions: dict[str, Callable[[], None]] = {}
        self._stream: tuple[Notify, asyncio.Event] | None = None
        self._can_stream = True

    @property
    def is_busy(self) -> bool:
        return len(self.active_requests) > 0 or self._stream is not None

    async def initialize_result(self) -> Object:
        result = {"protocolVersion": self.revision, "serverInfo": revisions.GATEWAY_INFO}
        description = await self._pipeline.describe(self.caller)
        if self._tasks:
            description["capabilities"]["tasks"] = tasks.CAPABILITY
        return result | description

    async def handle_message(self, message: Object, notify: Notify) -> Object | None:
        """Handle a well-formed message, and return its response if it has one."""
        if "method" not in message:
            self._outbound_requests.on_response(message)
        elif "id" in message:
            return await self.active_requests.respond(message["id"], self._handle_request(message, notify))
        elif message["method"] == "notifications/cancelled":
            self.active_requests.cancel((message.get("params") or {}).get("requestId"))
        elif message["method"] == "notifications/roots/list_changed":
            self._pipeline.notify_roots_changed(self.caller)
            if self._roots_lookup:
                self._roots_lookup.cancel()
                self._roots_lookup, self._needs_roots = None, True
                self._announce_new_lists()
        return None

    async def handle_batch(self, batch: list[Any], notify: Notify) -> list[Object]:
        """Handle the messages of a JSON-RPC batch concurrently, and return their responses."""
        if self.revision > revisions.WITH_BATCHES:
            raise RpcError(INVALID_REQUEST, f"Revision {self.revision} has no batches.")
        if not 0 < len(batch) <= MAX_BATCH_MESSAGES:
            raise RpcError(INVALID_REQUEST, f"A batch holds 1 to {MAX_BATCH_MESSAGES} messages.")
        bytes_left = MAX_BATCH_BYTES

        async def handle_one(message: Any) -> Object | None:
            nonlocal bytes_left
            try:
                jsonrpc.check(message)
                response = await self.handle_message(message, notify)
                if response and (bytes_left < 0 or (bytes_left := bytes_left - len(encode(response))) < 0):
                    raise RpcError(INVALID_REQUEST, "This ran, but the batch's answer is too large.")
            except RpcError as error:
                return jsonrpc.error_response(jsonrpc.id_of(message), error)
            return response

        return [response for response in await asyncio.gather(*map(handle_one, batch)) if response]

    async def prepare_stream(self) -> None:
        """Do what must be done before the client learns that its stream is open. Only replicas need this."""

    async def run_stream(self, notify: Notify) -> None:
        """Send notifications and requests through `notify`, until the session ends or a newer stream replaces this."""
        if not self._can_stream:
            return
        if self._stream:
            self._stream[1].set()
        stream = self._stream = notify, asyncio.Event()
        send = self._send_on_stream
        self._set_detached(is_detached=False)
        ask = partial(self._outbound_requests.request, send)
        try:
            with self._pipeline.open_stream(self.caller, _LIST_CHANGED_METHODS, send, ask, self._stream_log_level):
                await stream[1].wait()
        finally:
            if self._stream is stream:
                self._stream = None
                self._set_detached(is_detached=True)

    def close_stream(self) -> None:
        """End the stream, and any that opens later."""
        self._can_stream = False
        if self._stream:
            self._stream[1].set()

    def drop_subscriptions(self) -> None:
        while self._subscriptions:
            self._subscriptions.popitem()[1]()

    def end(self, reason: str = "The session has ended.") -> None:
        self.close_stream()
        self.drop_subscriptions()
        self.active_requests.fail_all(reason)
        self._outbound_requests.fail_all(reason)
        if self._own_session:
            self._own_session.end()

    def _stream_log_level(self) -> str | None:
        """A log message between calls would taint all of a host's conversations, so a host gets them only by asking."""
        is_unwanted = self._log_level == levels.UNASKED and self._pipeline.snapshot.flow.is_host(self.caller)
        return None if is_unwanted else self._log_level

    def _set_detached(self, *, is_detached: bool) -> None:
        """A client that had a stream and does not open another has probably quit without ending its session."""
        if self._own_session:
            self._own_session.is_detached = is_detached

    async def _find_projects(self, window: Window, channel: ClientChannel) -> None:
        """Count a window's roots among its folders. Some editors start every server in the home folder."""
        with suppress(RpcError):
            answer = await self._outbound_requests.request(channel, {"method": ROOTS, "params": {}})
            window.set_roots(list(folders_of_roots(answer)))
            if not self._needs_roots:  # A request has stopped waiting for this.
                self._announce_new_lists()

    def _announce_new_lists(self) -> None:
        for method in sorted(_LIST_CHANGED_METHODS):
            self._send_on_stream(jsonrpc.notification(method))

    async def _handle_request(self, message: Object, notify: Notify) -> Object:
        meta = (message.get("params") or {}).get("_meta") or {}
        conversation = self._pipeline.conversation_in(meta, self.caller) if meta else None
        method, params = message["method"], sanitize_params(message)
        if conversation and (method == "resources/subscribe" or (self._tasks and method in tasks.METHODS)):
            # The session answers these itself, perhaps at another replica. Their params reach no server.
            params["_meta"] = {CONVERSATION_KEY: conversation.to_json()}
        if method != "tools/call" and (answer := await self._handle_session_method(method, params, notify)) is not None:
            return answer
        for field in _STATELESS_ONLY_PARAMS:
            params.pop(field, None)
        channel = ClientChannel(notify, self._send_on_stream)
        while self._needs_roots and (method == "tools/call" or self._pipeline.snapshot.router.uses_roots):
            window = cast(Window, self.caller.session)
            lookup = self._roots_lookup or asyncio.ensure_future(self._find_projects(window, channel))
            self._roots_lookup = lookup
            await asyncio.wait([lookup], timeout=_ROOTS_TIMEOUT)
            if self._roots_lookup is lookup:
                self._needs_roots = False
        call = Call(self.caller, method, params, channel, None, self._log_level, conversation=conversation)
        if "task" in params:
            task_params = params.pop("task")
            if self._tasks and method == "tools/call":
                return await self._tasks.create(call, task_params)
        wants_admitted = meta.get(revisions.TELL_JUDGED) is True
        on_admitted = partial(notify, jsonrpc.notification(revisions.JUDGED)) if wants_admitted else None
        result = await self._pipeline.handle(call, on_admitted)
        if result["resultType"] != "complete":
            ask = partial(self._outbound_requests.request, channel)
            result = await drive_to_completion(self._pipeline, call, result, ask, channel.restart_progress)
        if method == "tools/call" and self.revision == LEGACY[0] and result.keys() <= _PLAIN_RESULT_FIELDS:
            del result["resultType"]
            return result
        return downgrade(method, result, self.revision)

    async def _handle_session_method(self, method: str, params: Object, notify: Notify) -> Object | None:
        """Handle a method that the session answers itself. Returns None for one that is a call for the pipeline."""
        if method == "initialize":
            raise RpcError(INVALID_REQUEST, "initialize cannot be part of a batch.")
        if self._tasks and method in tasks.METHODS:
            return await self._tasks.handle(method, params, notify)
        if method == "logging/setLevel":
            self._log_level = levels.checked_level(params.get("level"))
        elif method == "resources/subscribe":
            unsubscribe = await self._call_subscribe(params, self._send_on_stream)
            self._add_subscription(params["uri"], unsubscribe)
        elif method == "resources/unsubscribe":
            self._unsubscribe(str(params.get("uri")))
        elif method != "ping":
            return None
        return {}

    async def _call_subscribe(self, params: Object, notify: Notify) -> Callable[[], None]:
        conversation = self._pipeline.conversation_in(params.get("_meta", {}), self.caller)
        return await self._pipeline.subscribe(self.caller, params.get("uri"), notify, conversation)

    def _add_subscription(self, uri: str, unsubscribe: Callable[[], None]) -> None:
        self._unsubscribe(uri)
        self._subscriptions[uri] = unsubscribe

    def _unsubscribe(self, uri: str) -> None:
        if unsubscribe := self._subscriptions.pop(uri, None):
            unsubscribe()

    def _send_on_stream(self, message: Object) -> bool:
        return self._stream is not None and self._stream[0](message) is not False


def _has_roots(traits: ClientTraits) -> bool:
    return "roots" in parsed(traits.capabilities)


def _new_client_session(traits: ClientTraits, *, is_app: bool) -> ClientSession:
    """A client with roots gets processes of its own, since a server keeps the roots that it was given."""
    return ClientSession(is_private=_has_roots(traits), call_timeout=APP_CALL_TIMEOUT if is_app else None)


class SessionStore:
    """The sessions of HTTP clients. Many clients never delete theirs, so sessions are cheap and they expire."""

    def __init__(self, state: EndpointState) -> None:
        self._state = state
        # Least recently used first, each with the time of that use.
        self._by_principal: dict[Principal, OrderedDict[str, tuple[Session, float]]] = {}

    def __iter__(self) -> Iterator[Session]:
        return (session for owned in self._by_principal.values() for session, _ in owned.values())

    def create(self, caller: Caller, initialize: Object) -> Session:
        return Session(self._state, caller, initialize)

    async def resume(self, caller: Caller, session_id: str) -> Session | None:
        """Return the session that a request names. A replica overrides this to restore one that began elsewhere."""
        return self.find(caller, session_id)

    async def delete(self, session: Session, session_id: str) -> None:
        self.end(session.caller.principal, session_id)

    def add(self, session: Session, session_id: str | None = None) -> str:
        """Store a session and return its id.

        At the principal's limit, its least recently used idle session is ended.
        """
        owned = self._by_principal.setdefault(session.caller.principal, OrderedDict())
        if len(owned) >= MAX_SESSIONS_PER_PRINCIPAL:
            idle = next((key for key, (old, _) in owned.items() if not old.is_busy), None)
            if idle is None:
                raise HttpError(429, f"All {len(owned)} of your sessions are in use. End some.")
            owned.pop(idle)[0].end()
        session_id = session_id or self._assign_id(session)
        owned[session_id] = session, clock.monotonic()
        return session_id

    def find(self, caller: Caller, session_id: str) -> Session | None:
        """Return a session and mark it as used. One of another principal or endpoint is not found."""
        owned = self._by_principal.get(caller.principal)
        if not owned or session_id not in owned:
            return None
        session, _ = owned[session_id]
        if caller != session.opened_by and caller.endpoint != session.caller.endpoint:
            return None
        owned[session_id] = session, clock.monotonic()
        owned.move_to_end(session_id)
        return session

    def end(self, principal: Principal, session_id: str) -> None:
        self._by_principal[principal].pop(session_id)[0].end()

    def end_where(self, predicate: Callable[[Caller], bool], reason: str) -> None:
        for owned in self._by_principal.values():
            for session_id in [key for key, (session, _) in owned.items() if predicate(session.caller)]:
                owned.pop(session_id)[0].end(reason)

    def expire(self) -> None:
        """End the sessions that were idle for a day, and drop the subscriptions of those idle for half an hour."""
        now = clock.monotonic()
        for principal, owned in list(self._by_principal.items()):
            for session_id, (session, used_at) in list(owned.items()):
                if used_at > now - SUBSCRIPTION_IDLE_SECONDS:
                    break
                if session.is_busy:
                    self.find(session.caller, session_id)
                elif used_at > now - IDLE_SECONDS:
                    session.drop_subscriptions()
                else:
                    self.end(principal, session_id)
            if not owned:
                del self._by_principal[principal]

    def _assign_id(self, session: Session) -> str:
        return secrets.token_urlsafe(24)
