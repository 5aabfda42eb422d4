"""Requests to a gateway, wherever it runs."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from tidegate.catalog.kinds import Kind
from tidegate.host.errand import Errand, tell
from tidegate.host.errors import TidegateError, as_api_errors
from tidegate.host.handlers import Handlers
from tidegate.host.results import IncompleteResult, Result
from tidegate.host.values import for_gateway, for_program
from tidegate.pipeline.output import joining
from tidegate.pipeline.output.notes import READ_MORE_NAME
from tidegate.pipeline.provenance import KEY as PROVENANCE
from tidegate.pipeline.search import gathering
from tidegate.pipeline.search.definitions import CALL_TOOLS
from tidegate.wire import questions
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

log = logging.getLogger(__name__)

_MOST_HOLDS = 10


class Line(Protocol):
    can_search: bool

    async def request(self, method: str, params: Object, errand: Errand, searches: bool) -> Object:
        """The final result, after any questions. Cancelling this cancels the request."""

    async def instructions(self, searches: bool) -> str:
        """What the servers have to say to a model."""


class Client:
    def __init__(self, line: Line, handlers: Handlers) -> None:
        self.line = line
        self.handlers = handlers
        self.is_open = True

    async def listing(self, kind: Kind, *, searches: bool = False) -> list[Object]:
        listed: list[Object] = (await self.request(kind.method, {}, searches=searches))[kind]
        return listed

    async def request(
        self, method: str, params: Object, errand: Errand | None = None, *, searches: bool = False
    ) -> Object:
        if not self.is_open:
            raise TidegateError("This host is closed. Use it inside its `async with` block.")
        if searches and not self.line.can_search:
            raise TidegateError("This endpoint has no search. Connect to the gateway's /mcp.")
        errand = errand or Errand(self.handlers, params.get("name") or params.get("uri", ""))
        if self.handlers.on_progress and method in questions.MAY_ASK:
            params = params | {"_meta": {"progressToken": 0}}
        with as_api_errors():
            try:
                result = await self.line.request(method, for_gateway(params), errand, searches)
            except RpcError as error:
                # A legacy server does not take the call until the person has been to its links.
                answers = [await errand.ask(link) for link in questions.links_in(error)]
                if {answer["action"] for answer in answers} != {"accept"}:
                    raise
                result = await self.line.request(method, for_gateway(params), errand, searches)
        copy: Object = for_program(result)
        copy.pop("resultType", None)
        return copy

    async def call(
        self,
        name: str,
        arguments: Any,
        *,
        searches: bool = False,
        on_judged: Callable[[], None] | None = None,
        recover: Callable[[TidegateError], Object] | None = None,
        on_capped: Callable[[Object], None] | None = None,
        fetches_pages: bool = True,
    ) -> Result:
        """Call a tool, and with `fetches_pages` fetch the rest of a capped result.

        `recover` makes a result of what would be raised. `on_capped` gets what a model is to see.
        """
        params = for_gateway({"name": name, "arguments": arguments})
        tell(self.handlers.on_call, name, for_program(arguments))
        for holds in range(_MOST_HOLDS + 1):
            errand, began = Errand(self.handlers, name, on_judged), time.monotonic()
            try:
                raw = await self.request("tools/call", params, errand, searches=searches)
            except TidegateError as error:
                if recover is None:
                    raise
                raw = recover(error)
            if on_judged:
                on_judged()
            sent, seconds = for_program(params["arguments"]), time.monotonic() - began
            result = Result(name=name, arguments=sent, raw=raw, seconds=seconds)
            # If it is an answer that is held, the tool has begun, and must not begin again.
            may_repeat = result.is_held and not errand.has_answered and holds < _MOST_HOLDS
            if not (may_repeat and await self._is_decided(result)):
                break
        if on_capped:
            on_capped(raw)
        if fetches_pages and name != READ_MORE_NAME:
            result = await self._completed(result, searches)
        tell(self.handlers.on_result, result)
        return result

    async def _completed(self, result: Result, searches: bool) -> Result:
        raw, read = result.raw, partial(self.request, "tools/call", searches=searches)
        # Only a server's result has a provenance, and a server's tool may have the same name.
        is_batch = result.name == CALL_TOOLS and PROVENANCE not in raw.get("_meta", {})
        entries = gathering.separated(raw) if is_batch and result.data else [raw]
        if not any(map(joining.is_capped, entries)):
            return result
        try:
            entries = [
                one
                if is_batch and one["name"] == READ_MORE_NAME
                else await joining.whole(one, read)
                for one in entries
            ]
        except (TidegateError, joining.RestLost) as error:
            return IncompleteResult(**vars(result), problem=f"{joining.LOST} {error}")
        whole = for_program(gathering.combined(entries) if is_batch else entries[0])
        whole.pop("resultType", None)
        return replace(result, raw=whole)

    async def _is_decided(self, held: Result) -> bool:
        try:
            return bool(self.handlers.on_hold and await self.handlers.on_hold(held))
        except Exception:
            log.exception("A handler failed.")
            return False
