"""Requests and their answers on one transport, under ids of the gateway's own."""

import asyncio
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tidegate.core.background import Background
from tidegate.upstream.errors import Disconnected, Stale, UpstreamError
from tidegate.upstream.exchange import Exchange, Patience
from tidegate.upstream.inquiries import Inquiries, TakeQuestion
from tidegate.upstream.party import Party
from tidegate.upstream.transports.base import Transport
from tidegate.wire import jsonrpc, revisions
from tidegate.wire.capabilities import NONE, parsed
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError
from tidegate.wire.revisions import MODERN, Era

_MAX_UNSENT = 1000
_CLOCK_GRAIN = 0.002


class Connection:
    transport: Transport

    def __init__(
        self, on_notification: Callable[[str, Object, Party | None], None], ask: TakeQuestion
    ) -> None:
        self.revision: str | None = None
        self.proposals: Sequence[str] = revisions.LEGACY
        """The revisions that `initialize` may ask for, in order."""
        self.greeting: Object = {}
        """The result of `initialize` or `server/discover`, as it was sent."""
        self.offers: Object = {}
        """The server's capabilities."""
        self.instructions = ""
        self.messages = 0
        """How many the server has sent."""
        self.log_level: str | None = None
        self.inquiries = Inquiries(ask, self.tell)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[UpstreamError] = self._loop.create_future()
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._waiting: dict[RequestId | None, Exchange] = {}
        self._unsent = Background()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    @property
    def era(self) -> Era:
        return Era.MODERN if self.revision == MODERN else Era.LEGACY

    def agree(self, revision: str | None) -> None:
        self.revision = revision
        self.transport.agree(revision)

    async def request(
        self,
        method: str,
        params: Object,
        patience: Patience | None,
        capabilities: bytes = NONE,
        party: Party | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Send a request, once, and wait for its result. Cancelling this cancels it there."""
        if self.ended.done():
            cause = self.ended.result()
            raise Stale(str(cause), cause.code)
        exchange = Exchange(next(self._ids), method, party, self._loop)
        message = jsonrpc.request(
            exchange.id, method, self._addressed(params, exchange, capabilities)
        )
        self._waiting[exchange.id] = exchange
        try:
            await self.transport.send(message, headers)
        except BaseException:
            self._forget(exchange, answered=False)
            raise
        try:
            if patience:
                exchange.patience = patience
                if (due := exchange.heard_at + patience.silence) < self._alarm_at:
                    self._set_alarm(due)
            return await exchange.answer
        finally:
            if exchange.id in self._waiting:
                self._cancel(exchange, "The caller no longer wants the result.")

    def tell(self, message: Object) -> None:
        """Send a notification or a response, without waiting."""
        if len(self._unsent) < _MAX_UNSENT and not self.ended.done():
            self._unsent.spawn(self._send_quietly(message))

    async def drain(self) -> None:
        if self._waiting:
            await asyncio.wait([exchange.answer for exchange in self._waiting.values()])

    async def close(self) -> None:
        self.end(Disconnected("was stopped"))
        self._set_alarm(math.inf)
        try:
            await self._unsent.finish(within=0.5)
        finally:
            await self.transport.close()

    # The transport calls the next three.

    def receive(self, message: Object, during: RequestId | None) -> None:
        self.messages += 1
        method = message.get("method")
        if method is None:
            self._take_answer(message, during)
        elif message.get("id") is not None:
            self.inquiries.take(message, self._party_of(during), self.revision)
        elif type(method) is str:
            params = message.get("params")
            self._take_notification(method, params if type(params) is dict else {}, during)

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        for key in list(self._waiting) if request_id is None else [request_id]:
            if exchange := self._waiting.get(key):
                self._forget(exchange, answered=False)
                _settle(exchange, error)

    def end(self, error: UpstreamError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
        self.inquiries.withdraw_all()
        # Requests that were taken before the session went stale may still be running.
        if not isinstance(error, Stale):
            self.fail(None, error)

    def _addressed(self, params: Object, exchange: Exchange, capabilities: bytes) -> Object:
        meta = dict(params.get("_meta") or ())
        is_wanted = meta.pop("progressToken", None) is not None
        # Progress keeps a long call alive, so it is asked for even if the caller has no use for it.
        if (party := exchange.party) and (is_wanted or exchange.method == "tools/call"):
            meta["progressToken"] = party.request_id = exchange.id
        if self.revision == MODERN:
            meta |= _envelope(capabilities)
            if party and party.call.log_level:
                meta[revisions.LOG_LEVEL] = party.call.log_level
        return params | {"_meta": meta} if meta else params

    def _take_answer(self, message: Object, during: RequestId | None) -> None:
        # An error about a request that could not be read has no id, but comes on its stream.
        exchange = self._find(during if message.get("id") is None else message["id"])
        if exchange is None:
            return
        self._forget(exchange, answered=True)
        if message.get("error") is not None:
            _settle(exchange, RpcError.relayed(message["error"]))
        elif not exchange.answer.done():
            exchange.answer.set_result(message.get("result"))

    def _take_notification(self, method: str, params: Object, during: RequestId | None) -> None:
        if method == "notifications/cancelled":
            exchange = self._find(params.get("requestId"))
            if self.revision != MODERN:
                self.inquiries.withdraw(params.get("requestId"))
            elif exchange and exchange.method == "subscriptions/listen":
                self.fail(exchange.id, Disconnected("ended the subscription"))
        elif method == "notifications/progress" and (
            exchange := self._find(params.get("progressToken"))
        ):
            exchange.heard_at = self._loop.time()
            if exchange.party:
                exchange.party.take_progress(params)
        elif during is None or during in self._waiting:
            self._on_notification(method, params, self._party_of(during))
        elif method != "notifications/message":  # That of a call that is over has no reader.
            self._on_notification(method, params, None)

    def _party_of(self, request_id: RequestId | None) -> Party | None:
        exchange = self._waiting.get(request_id)
        return exchange.party if exchange else None

    def _find(self, key: Any) -> Exchange | None:
        if type(key) is str and key.isdecimal() and len(key) < 19:
            key = int(key)  # Some servers turn every id into text.
        return self._waiting.get(key) if type(key) in (int, float) else None

    def _set_alarm(self, moment: float) -> None:
        """One timer for all requests, since most are answered long before it rings."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = moment
        self._alarm = (
            self._loop.call_at(moment, self._give_up_overdue) if moment < math.inf else None
        )

    def _give_up_overdue(self) -> None:
        now, soonest = self._loop.time(), math.inf
        for exchange in list(self._waiting.values()):
            if (due := exchange.due_at(now)) > now + _CLOCK_GRAIN:
                soonest = min(soonest, due)
            else:
                self._cancel(exchange, "The request timed out.")
                _settle(exchange, exchange.timed_out())
        self._set_alarm(soonest)

    def _cancel(self, exchange: Exchange, reason: str) -> None:
        self._forget(exchange, answered=False)
        closing_cancels = self.revision == MODERN and self.transport.has_streams
        if not closing_cancels and exchange.method not in revisions.OPENINGS:
            params = {"requestId": exchange.id, "reason": reason}
            self.tell(jsonrpc.notification("notifications/cancelled", params))

    def _forget(self, exchange: Exchange, *, answered: bool) -> None:
        self._waiting.pop(exchange.id, None)
        self.transport.release(exchange.id, answered=answered)

    async def _send_quietly(self, message: Object) -> None:
        with suppress(UpstreamError):
            await self.transport.send(message)


def _settle(exchange: Exchange, error: Exception) -> None:
    if not exchange.answer.done():
        exchange.answer.set_exception(error)
        exchange.answer.exception()  # Its caller may have left, which is no cause for a warning.


@lru_cache(maxsize=256)
def _envelope(capabilities: bytes) -> Object:
    return {
        revisions.PROTOCOL_VERSION: MODERN,
        revisions.CLIENT_INFO: revisions.GATEWAY_INFO,
        revisions.CLIENT_CAPABILITIES: parsed(capabilities),
    }
