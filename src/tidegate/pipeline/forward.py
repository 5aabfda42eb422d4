"""Taking an admitted call to its server, and filtering what comes back."""

from tidegate.auth.identity.assertions import META_KEY, IdentityAssertions
from tidegate.auth.identity.directory import Directory
from tidegate.core.verdict import CallDenied, warning_meta
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.pipeline import refusals
from tidegate.pipeline.errors import translate_error
from tidegate.pipeline.inflight import CallContext
from tidegate.pipeline.router import CallTarget
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.subscriptions import ResourceSubscriptions
from tidegate.security.filters.chain import Outbound, OutboundMessage
from tidegate.security.taint.tracker import TaintTracker
from tidegate.upstream.errors import UpstreamError

SUBSCRIBE = "resources/subscribe"

_RESULT = Outbound.RESULT


class Forwarder:
    def __init__(
        self,
        assertions: IdentityAssertions,
        directory: Directory,
        subscriptions: ResourceSubscriptions,
        taint_tracker: TaintTracker,
    ) -> None:
        self._assertions = assertions
        self._directory = directory
        self._subscriptions = subscriptions
        self._taint_tracker = taint_tracker

    async def forward(self, snapshot: Snapshot, ctx: CallContext, target: CallTarget) -> Object:
        call, server, (params, item) = ctx.call, target.server, target.upstream_request()
        if server.config.wants_identity:
            principal = self._directory.with_groups(call.caller.principal)
            assertion = self._assertions.issue(principal, snapshot.config.issuer, server.name)
            params = params | {"_meta": params.get("_meta", {}) | {META_KEY: assertion}}
        read_labels = call.read_labels = call.read_labels or target.read_labels()
        upstream = server.for_caller(call.caller)
        try:
            if call.method == SUBSCRIBE:
                ctx.unsubscribe = await self._subscriptions.add(call, target)
                call.read_labels = None  # It has given no text.
                return {"resultType": "complete"}
            await self._taint_tracker.taint_for_call(call, has_run=False)  # Progress comes before the result.
            if ctx.ordering_gate:
                ctx.ordering_gate.done.set()
            result = await upstream.dispatcher.send(call, params, item)
        except UpstreamError as error:
            await upstream.output.flush(call.caller.principal)
            if error.quotes_server:  # `failure` filters it too, but stores nothing.
                await upstream.output.apply_filters(Outbound.ERROR, str(error), read_labels)
            raise CallDenied(refusals.upstream_denial(server, call.caller, error)) from None
        except RpcError as error:
            await upstream.output.flush(call.caller.principal)
            message = await upstream.output.apply_filters(Outbound.ERROR, error.body, read_labels)
            _record_findings(ctx, message)
            relayed = RpcError.relayed(message.value)
            mask_not_found = not snapshot.access.is_unrestricted(call.caller)
            return translate_error(call, target, relayed, mask_not_found=mask_not_found)
        if upstream.output.queues:
            await upstream.output.flush(call.caller.principal)
        if result["resultType"] == "input_required":
            kind, state = Outbound.QUESTION, result.pop("requestState")  # The gateway's own.
        else:
            kind, state = Outbound.ERROR if result.get("isError") else _RESULT, None
        message = await upstream.output.apply_filters(kind, result, read_labels)
        filtered: Object = message.value
        if message.findings or message.removed:
            _record_findings(ctx, message)
            meta = warning_meta(message.findings, message.removed)
            filtered["_meta"] = filtered.get("_meta", {}) | meta
        return filtered if state is None else filtered | {"requestState": state}


def _record_findings(ctx: CallContext, message: OutboundMessage) -> None:
    if message.findings:
        ctx.audit_fields["findings"] = sorted(message.findings)
    if message.removed:
        ctx.audit_fields["removed"] = sorted(message.removed)
