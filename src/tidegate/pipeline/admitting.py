"""From the guards' verdict on a call to its going on, its waiting for a person, or its end."""

from dataclasses import replace

from tidegate.core.verdict import Hold, Reason, Stopped
from tidegate.guards.case import Case
from tidegate.outbound.filters import Outbound
from tidegate.pipeline.flights import Flight
from tidegate.pipeline.judging import judge
from tidegate.pipeline.router import Target
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.warden import Warden
from tidegate.store.shared import Spend


async def admit(
    snapshot: Snapshot, flight: Flight, target: Target, spend: Spend, warden: Warden
) -> None:
    """Returns only if the call may be sent."""
    if flight.turn:
        await flight.turn.has_come.wait()
    case = Case(
        flight.call,
        target.subject,
        target.server.config,
        target.item,
        target.item if target.subject.kind == "tool" else None,
        target.labels,
        target.server.stock.labeller.is_sink,
        snapshot.config.limits,
        snapshot.access.policy,
        spend,
        snapshot.flow,
        flight.notes,
        snapshot.own_files,
    )
    verdict = await judge(case)
    if isinstance(verdict, Hold) and verdict.reason is not Reason.DEFINITION_CHANGED:
        flight.approval = await warden.holding.settle(case, verdict)
    elif verdict and verdict.reason is Reason.INVALID_ARGUMENTS:  # It quotes the server's schema.
        chain = target.server.of(flight.call.caller).output.chain
        raise Stopped(replace(verdict, advice=chain.filtered(Outbound.DEFINITION, verdict.advice)))
    elif verdict:
        raise Stopped(verdict)
    elif warden.approvals.decided:
        flight.approval = await warden.holding.settle(case, None)
