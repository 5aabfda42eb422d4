"""A caller's wish to hear when a resource changes, held at the server that has it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tidegate.catalog import uris
from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.outbound.filters import Outbound
from tidegate.outbound.output import Recipient
from tidegate.pipeline.router import Target
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.server import Server
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError

MAX_FOR_ONE_PRINCIPAL = 10_000
LONGEST_URI = 8_000


@dataclass(eq=False)
class _Subscription:
    call: Call
    target: Target
    end_at_server: Callable[[], None] = lambda: None


class Subscriptions:
    def __init__(self, current: Callable[[], Snapshot]) -> None:
        self._current = current
        self._owned: dict[Principal, set[_Subscription]] = {}

    async def add(self, call: Call, target: Target) -> Callable[[], None]:
        """Gives what ends the subscription."""
        if len(target.subject.name) > LONGEST_URI:
            raise RpcError(INVALID_PARAMS, f"The URI is over {LONGEST_URI:,} characters.")
        owned = self._owned.setdefault(call.caller.principal, set())
        if len(owned) >= MAX_FOR_ONE_PRINCIPAL:
            problem = f"You have {MAX_FOR_ONE_PRINCIPAL:,} subscriptions. End some first."
            raise RpcError(INTERNAL_ERROR, problem)
        owned.add(subscription := _Subscription(call, target))
        try:
            await self._hold(subscription)
        except BaseException:
            self._end(subscription)
            raise
        return lambda: self._end(subscription)

    async def move(self, old: Server, new: Server) -> None:
        """To the server that a reload has put in another's place."""
        for held in [one for owned in self._owned.values() for one in owned]:
            if held.target.server is old and self._is_held(held):
                held.end_at_server()
                held.target.server, held.end_at_server = new, lambda: None
                with suppress(UpstreamError, RpcError):
                    await self._hold(held)
                    self._tell(held, {"uri": held.target.subject.name})
                if not self._is_held(held):
                    held.end_at_server()

    async def _hold(self, held: _Subscription) -> None:
        held.end_at_server = await held.target.server.of(held.call.caller).calls.subscribe(
            held.call.caller, held.target.subject.name, lambda update: self._tell(held, update)
        )

    def _tell(self, held: _Subscription, update: Object) -> None:
        call, target = held.call, held.target
        if not self._current().access.may_read(call.caller, target.server.name, update["uri"]):
            return

        def deliver(told: Object) -> None:
            public = told | {"uri": uris.public_uri(target.uri_label, told["uri"])}
            call.notify(jsonrpc.notification("notifications/resources/updated", public))

        if {key: value for key, value in update.items() if value} == {"uri": target.subject.name}:
            deliver({"uri": target.subject.name})  # Those are the caller's own words.
        else:
            output = target.server.of(call.caller).output
            recipient = Recipient(call.caller.principal, output.exposure("updates"))
            output.notify(Outbound.UPDATE, update, recipient, deliver)

    def _is_held(self, held: _Subscription) -> bool:
        return held in self._owned.get(held.call.caller.principal, ())

    def _end(self, held: _Subscription) -> None:
        principal = held.call.caller.principal
        self._owned[principal].remove(held)
        if not self._owned[principal]:
            del self._owned[principal]
        held.end_at_server()
