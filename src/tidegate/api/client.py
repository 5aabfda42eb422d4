"""Sends requests to a gateway, whether it runs in this process or in another."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from tidegate.api.callbacks import RequestCallbacks, call_handler
from tidegate.api.errors import TidegateError, as_api_errors
from tidegate.api.handlers import Handlers
from tidegate.api.results import IncompleteResult, Result
from tidegate.api.values import to_gateway_json, to_plain_json
from tidegate.catalog.kinds import ListKind
from tidegate.core import clock
from tidegate.core.builtin_names import CALL_TOOLS
from tidegate.core.conversation import CONVERSATION_KEY, MAX_TYPED_LENGTH, MAX_TYPED_TEXTS, Conversation
from tidegate.core.wire import questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import PROVENANCE_KEY
from tidegate.pipeline.builtin_tools.call_tools.results import combine_entries, split_entries
from tidegate.pipeline.output import reassemble
from tidegate.pipeline.output.notes import READ_MORE_NAME

log = logging.getLogger(__name__)

_MAX_HOLD_RETRIES = 10
_SPACE = re.compile(r"\s")


class ClientTransport(Protocol):
    """The way to a gateway. `use_search` selects its search endpoint, which exists only if `can_search`."""

    can_search: bool

    async def request(self, method: str, params: Object, callbacks: RequestCallbacks, use_search: bool) -> Object:
        """Send a request, and return its final result after any questions. Cancelling this cancels the request."""

    async def instructions(self, use_search: bool, conversation_id: str | None) -> str:
        """Return the servers' instructions for a model."""


class GatewayClient:
    """What both transports share: copying JSON, translating errors, retrying held calls and fetching pages."""

    conversation_id: str | None = None

    def __init__(self, transport: ClientTransport, handlers: Handlers) -> None:
        self.transport = transport
        self.handlers = handlers
        self.is_open = True

    def in_conversation(self, conversation_id: str) -> "ConversationClient":
        return ConversationClient(self, conversation_id)

    async def instructions(self, *, use_search: bool) -> str:
        with as_api_errors():
            return await self.transport.instructions(use_search, self.conversation_id)

    async def list_definitions(self, kind: ListKind, *, use_search: bool = False) -> list[Object]:
        listed: list[Object] = (await self.request(kind.method, {}, use_search=use_search))[kind]
        return listed

    async def request(
        self, method: str, params: Object, callbacks: RequestCallbacks | None = None, *, use_search: bool = False
    ) -> Object:
        """Send one MCP request, and return its result as plain JSON. Raises `TidegateError` if it fails."""
        if not self.is_open:
            raise TidegateError("This host is closed. Use it inside its `async with` block.")
        if use_search and not self.transport.can_search:
            raise TidegateError("This endpoint has no search. Connect to the gateway's /mcp.")
        name = params.get("name") or params.get("uri", "")
        callbacks = callbacks or RequestCallbacks(self.handlers, name, self.conversation_id)
        if self.handlers.on_progress and method in questions.MAY_ASK:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": 0}}
        with as_api_errors():
            try:
                result = await self.transport.request(method, to_gateway_json(params), callbacks, use_search)
            except RpcError as error:
                # A legacy server rejects the call until the user has opened the links in its error.
                answers = [await callbacks.on_question(link) for link in questions.links_in(error)]
                if {answer["action"] for answer in answers} != {"accept"}:
                    raise
                result = await self.transport.request(method, to_gateway_json(params), callbacks, use_search)
        copy: Object = to_plain_json(result)
        copy.pop("resultType", None)
        return copy

    async def call(
        self,
        name: str,
        arguments: Any,
        *,
        use_search: bool = False,
        on_admitted: Callable[[], None] | None = None,
        recover: Callable[[TidegateError], Object] | None = None,
        on_capped: Callable[[Object], None] | None = None,
        fetch_pages: bool = True,
    ) -> Result:
        """Call a tool, and send a held call again when `on_hold` says that a person has decided.

        With `fetch_pages`, the rest of a capped result is fetched too. `on_capped` gets the result before that, as a
        model should see it. `recover` turns an error that would be raised into a result.
        """
        params = to_gateway_json({"name": name, "arguments": arguments})
        call_handler(self.handlers.on_call, name, to_plain_json(arguments))
        for holds in range(_MAX_HOLD_RETRIES + 1):
            callbacks = RequestCallbacks(self.handlers, name, self.conversation_id, on_admitted)
            started_at = clock.monotonic()
            try:
                raw = await self.request("tools/call", params, callbacks, use_search=use_search)
            except TidegateError as error:
                if recover is None:
                    raise
                raw = recover(error)
            if on_admitted:
                on_admitted()
            sent, seconds = to_plain_json(params["arguments"]), clock.monotonic() - started_at
            result = Result(name=name, arguments=sent, raw=raw, seconds=seconds, conversation_id=self.conversation_id)
            # If the hold is on our answer to a question, the tool has already started and must not run again.
            may_retry = result.is_held and not callbacks.has_answered and holds < _MAX_HOLD_RETRIES
            if not (may_retry and await self._wait_for_decision(result)):
                break
        if on_capped:
            on_capped(raw)
        if fetch_pages and name != READ_MORE_NAME:
            result = await self._fetch_remaining_pages(result, use_search)
        call_handler(self.handlers.on_result, result)
        return result

    async def _fetch_remaining_pages(self, result: Result, use_search: bool) -> Result:
        raw, read = result.raw, partial(self.request, "tools/call", use_search=use_search)
        # A server's own tool may also be named `call_tools`. Only a server's result carries a provenance.
        is_batch = result.name == CALL_TOOLS and PROVENANCE_KEY not in raw.get("_meta", {})
        entries = split_entries(raw) if is_batch and result.data else [raw]
        if not any(map(reassemble.is_capped, entries)):
            return result
        try:
            for position, entry in enumerate(entries):
                if not (is_batch and entry["name"] == READ_MORE_NAME):
                    entries[position] = await reassemble.reassemble_result(entry, read)
        except (TidegateError, reassemble.PageUnavailable) as error:
            return IncompleteResult(**vars(result), problem=f"{reassemble.PAGE_LOST_MESSAGE} {error}")
        whole = to_plain_json(combine_entries(entries) if is_batch else entries[0])
        whole.pop("resultType", None)
        return replace(result, raw=whole)

    async def _wait_for_decision(self, held: Result) -> bool:
        try:
            return bool(self.handlers.on_hold and await self.handlers.on_hold(held))
        except Exception:
            log.exception("A handler failed.")
            return False


class ConversationClient(GatewayClient):
    """A client whose every request names one conversation, and vouches for what its user has typed."""

    conversation_id: str

    def __init__(self, parent: GatewayClient, conversation_id: str) -> None:
        super().__init__(parent.transport, parent.handlers)
        self.conversation_id = conversation_id
        self._root: GatewayClient = parent._root if isinstance(parent, ConversationClient) else parent
        self._typed: list[str] = []

    def add_typed(self, text: str) -> None:
        """Add a text. Beyond what a request may carry, the oldest words are left out, and never half of one."""
        typed = self._typed = [*self._typed, text.encode(errors="replace").decode()][-MAX_TYPED_TEXTS:]
        while (excess := sum(map(len, typed)) - MAX_TYPED_LENGTH) > 0:
            oldest = typed.pop(0)
            if space := _SPACE.search(oldest, excess - 1):
                typed.insert(0, oldest[space.end() :])

    async def request(
        self, method: str, params: Object, callbacks: RequestCallbacks | None = None, *, use_search: bool = False
    ) -> Object:
        self.is_open = self._root.is_open
        meta = {CONVERSATION_KEY: Conversation(self.conversation_id, tuple(self._typed)).to_json()}
        return await super().request(method, params | {"_meta": meta}, callbacks, use_search=use_search)
