"""Subscribes callers to resources at their servers, and passes the updates on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tidegate.catalog import public_names
from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.snapshot import Snapshot
from tidegate.security.filters.message import Outbound
from tidegate.security.filters.server_output import Recipient
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.upstream import Upstream

MAX_PER_PRINCIPAL = 10_000
MAX_URI_LENGTH = 8_000


@dataclass(eq=False)
class _Subscription:
    call: Call
    upstream: Upstream
    uri: str
    uri_label: str
    unsubscribe_upstream: Callable[[], None] = lambda: None


class ResourceSubscriptions:
    """Every caller's subscriptions. Access is checked again for each update."""

    def __init__(self, get_snapshot: Callable[[], Snapshot]) -> None:
        self._get_snapshot = get_snapshot
        self._by_principal: dict[Principal, set[_Subscription]] = {}

    async def add(self, ctx: CallContext) -> Callable[[], None]:
        """Subscribe at the server. Returns the function that unsubscribes."""
        assert ctx.upstream
        call, uri = ctx.call, ctx.subject.name
        if len(uri) > MAX_URI_LENGTH:
            raise RpcError(INVALID_PARAMS, f"The URI is over {MAX_URI_LENGTH:,} characters.")
        owned = self._by_principal.setdefault(call.caller.principal, set())
        if len(owned) >= MAX_PER_PRINCIPAL:
            raise RpcError(INTERNAL_ERROR, f"You have {MAX_PER_PRINCIPAL:,} subscriptions. End some first.")
        owned.add(subscription := _Subscription(call, ctx.upstream, uri, ctx.uri_label))
        try:
            await self._subscribe_upstream(subscription)
        except BaseException:
            self._remove(subscription)
            raise
        return lambda: self._remove(subscription)

    async def migrate(self, old: Upstream, new: Upstream) -> None:
        """Move subscriptions to the server that a reload has put in another's place, and report each as updated."""
        for subscription in [subscription for owned in self._by_principal.values() for subscription in owned]:
            if subscription.upstream is old and self._is_active(subscription):
                subscription.unsubscribe_upstream()
                subscription.upstream, subscription.unsubscribe_upstream = new, lambda: None
                with suppress(UpstreamError, RpcError):
                    await self._subscribe_upstream(subscription)
                    self._notify(subscription, {"uri": subscription.uri})
                if not self._is_active(subscription):
                    subscription.unsubscribe_upstream()

    async def _subscribe_upstream(self, subscription: _Subscription) -> None:
        caller = subscription.call.caller
        dispatcher = subscription.upstream.for_caller(caller).dispatcher
        subscription.unsubscribe_upstream = await dispatcher.subscribe(
            caller, subscription.uri, lambda update: self._notify(subscription, update)
        )

    def _notify(self, subscription: _Subscription, update: Object) -> None:
        call = subscription.call
        if not self._get_snapshot().access.can_read(call.caller, subscription.upstream.name, update["uri"]):
            return

        def deliver(filtered: Object) -> None:
            public = filtered | {"uri": public_names.public_uri(subscription.uri_label, filtered["uri"])}
            call.notify(jsonrpc.notification("notifications/resources/updated", public))

        if {key: value for key, value in update.items() if value} == {"uri": subscription.uri}:
            deliver({"uri": subscription.uri})  # It holds only the caller's own URI, so it needs no filter or taint.
        else:
            output = subscription.upstream.for_caller(call.caller).output
            recipient = Recipient(call.caller.principal, output.read_labels_for("updates"))
            output.notify(Outbound.UPDATE, update, recipient, deliver)

    def _is_active(self, subscription: _Subscription) -> bool:
        return subscription in self._by_principal.get(subscription.call.caller.principal, ())

    def _remove(self, subscription: _Subscription) -> None:
        principal = subscription.call.caller.principal
        self._by_principal[principal].remove(subscription)
        if not self._by_principal[principal]:
            del self._by_principal[principal]
        subscription.unsubscribe_upstream()
