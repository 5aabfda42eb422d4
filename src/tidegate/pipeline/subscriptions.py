"""A caller's wish to hear when a resource changes, held at the server that has it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tidegate.catalog import uris
from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from tidegate.pipeline.router import CallTarget
from tidegate.pipeline.snapshot import Snapshot
from tidegate.security.filters.chain import Outbound
from tidegate.security.filters.server_output import Recipient
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.upstream import Upstream

MAX_PER_PRINCIPAL = 10_000
MAX_URI_LENGTH = 8_000


@dataclass(eq=False)
class _Subscription:
    call: Call
    target: CallTarget
    unsubscribe_upstream: Callable[[], None] = lambda: None


class ResourceSubscriptions:
    def __init__(self, get_snapshot: Callable[[], Snapshot]) -> None:
        self._get_snapshot = get_snapshot
        self._by_principal: dict[Principal, set[_Subscription]] = {}

    async def add(self, call: Call, target: CallTarget) -> Callable[[], None]:
        """Gives what ends the subscription."""
        if len(target.subject.name) > MAX_URI_LENGTH:
            raise RpcError(INVALID_PARAMS, f"The URI is over {MAX_URI_LENGTH:,} characters.")
        owned = self._by_principal.setdefault(call.caller.principal, set())
        if len(owned) >= MAX_PER_PRINCIPAL:
            problem = f"You have {MAX_PER_PRINCIPAL:,} subscriptions. End some first."
            raise RpcError(INTERNAL_ERROR, problem)
        owned.add(subscription := _Subscription(call, target))
        try:
            await self._subscribe_upstream(subscription)
        except BaseException:
            self._remove(subscription)
            raise
        return lambda: self._remove(subscription)

    async def migrate(self, old: Upstream, new: Upstream) -> None:
        """To the server that a reload has put in another's place."""
        for sub in [one for owned in self._by_principal.values() for one in owned]:
            if sub.target.server is old and self._is_active(sub):
                sub.unsubscribe_upstream()
                sub.target.server, sub.unsubscribe_upstream = new, lambda: None
                with suppress(UpstreamError, RpcError):
                    await self._subscribe_upstream(sub)
                    self._notify(sub, {"uri": sub.target.subject.name})
                if not self._is_active(sub):
                    sub.unsubscribe_upstream()

    async def _subscribe_upstream(self, sub: _Subscription) -> None:
        sub.unsubscribe_upstream = await sub.target.server.for_caller(sub.call.caller).dispatcher.subscribe(
            sub.call.caller, sub.target.subject.name, lambda update: self._notify(sub, update)
        )

    def _notify(self, sub: _Subscription, update: Object) -> None:
        call, target = sub.call, sub.target
        if not self._get_snapshot().access.can_read(call.caller, target.server.name, update["uri"]):
            return

        def deliver(told: Object) -> None:
            public = told | {"uri": uris.public_uri(target.uri_label, told["uri"])}
            call.notify(jsonrpc.notification("notifications/resources/updated", public))

        if {key: value for key, value in update.items() if value} == {"uri": target.subject.name}:
            deliver({"uri": target.subject.name})  # Those are the caller's own words.
        else:
            output = target.server.for_caller(call.caller).output
            recipient = Recipient(call.caller.principal, output.read_labels_for("updates"))
            output.notify(Outbound.UPDATE, update, recipient, deliver)

    def _is_active(self, sub: _Subscription) -> bool:
        return sub in self._by_principal.get(sub.call.caller.principal, ())

    def _remove(self, sub: _Subscription) -> None:
        principal = sub.call.caller.principal
        self._by_principal[principal].remove(sub)
        if not self._by_principal[principal]:
            del self._by_principal[principal]
        sub.unsubscribe_upstream()
