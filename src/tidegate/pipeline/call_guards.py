"""From the guards' verdict on a call to its going on, its waiting for a person, or its end.

The guards that a call must pass, in their order.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tidegate.core.verdict import CallDenied, Deny, Hold, Reason, Verdict
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.pipeline.inflight import CallContext
from tidegate.pipeline.router import CallTarget
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.warden import Warden
from tidegate.security.filters.chain import Outbound
from tidegate.security.guards.arguments import check_arguments
from tidegate.security.guards.conditions import check_conditions
from tidegate.security.guards.context import GuardContext
from tidegate.security.guards.flow.check import check_flow
from tidegate.security.guards.headers import check_headers
from tidegate.security.guards.markers import check_markers
from tidegate.security.guards.own_files import check_own_files
from tidegate.security.guards.pins import check_pin
from tidegate.security.guards.rates import check_rates
from tidegate.store.cluster import RateLimiter

log = logging.getLogger(__name__)

CallGuard = Callable[[GuardContext], Verdict | Awaitable[Verdict]]

# A person's approval answers the last alone, so all the others still hold when it is spent.
ON_CALL: tuple[CallGuard, ...] = (
    check_headers,
    check_pin,
    check_arguments,
    check_markers,
    check_own_files,
    check_conditions,
    check_rates,
    check_flow,
)


async def run_call_guards(ctx: GuardContext) -> Verdict:
    try:
        for guard in ON_CALL:
            outcome = guard(ctx)
            if outcome and (verdict := outcome if isinstance(outcome, Deny) else await outcome):
                return verdict
    except RpcError:
        raise
    except Exception:
        log.exception("A guard crashed.")
        return Deny(Reason.GUARD_FAILED, "The gateway could not check this call. Tell the user.")
    return None


async def admit(
    snapshot: Snapshot, call_ctx: CallContext, target: CallTarget, rate_limiter: RateLimiter, warden: Warden
) -> None:
    """Returns only if the call may be sent."""
    if call_ctx.ordering_gate:
        await call_ctx.ordering_gate.ready.wait()
    guard_ctx = GuardContext(
        call_ctx.call,
        target.subject,
        target.server.config,
        target.item,
        target.item if target.subject.kind == "tool" else None,
        target.labels,
        target.server.catalog_builder.labeller.is_sink,
        snapshot.config.limits,
        snapshot.access.policy,
        rate_limiter,
        snapshot.flow,
        call_ctx.audit_fields,
        snapshot.own_files,
    )
    verdict = await run_call_guards(guard_ctx)
    if isinstance(verdict, Hold) and verdict.reason is not Reason.DEFINITION_CHANGED:
        call_ctx.approval_id = await warden.approval_gate.check(guard_ctx, verdict)
    elif verdict and verdict.reason is Reason.INVALID_ARGUMENTS:  # It quotes the server's schema.
        chain = target.server.for_caller(call_ctx.call.caller).output.chain
        raise CallDenied(replace(verdict, advice=chain.apply(Outbound.DEFINITION, verdict.advice)))
    elif verdict:
        raise CallDenied(verdict)
    elif warden.approvals.decided:
        call_ctx.approval_id = await warden.approval_gate.check(guard_ctx, None)
