"""From the guards' verdict on a call to its going on, its waiting for a person, or its end."""

from dataclasses import replace

from tidegate.core.verdict import CallDenied, Hold, Reason
from tidegate.guards.case import GuardContext
from tidegate.outbound.filters import Outbound
from tidegate.pipeline.flights import CallContext
from tidegate.pipeline.judging import run_call_guards
from tidegate.pipeline.router import CallTarget
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.warden import Warden
from tidegate.store.shared import RateLimiter


async def admit(
    snapshot: Snapshot,
    call_ctx: CallContext,
    target: CallTarget,
    rate_limiter: RateLimiter,
    warden: Warden,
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
