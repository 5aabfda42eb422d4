"""Applies a person's decision on a held call, a taint or an allowance, wherever they make it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.guard import ApprovalAction
from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel, Effect
from tidegate.core.paths import PathResolver, named_paths
from tidegate.core.principal import person_of
from tidegate.security.allowances import store as allowances
from tidegate.security.allowances.folders import CallPath, follow, why_not_covered
from tidegate.security.allowances.store import Allowance
from tidegate.security.allowances.terms import EVERYONE, NO_ALLOWANCE_REASONS, AllowanceTerms, fixed_values
from tidegate.security.approvals.choices import ALWAYS, DENY, HOUR, ONCE, choices_for
from tidegate.security.approvals.store import (
    Approval,
    ApprovalState,
    ApprovalStore,
    HeldRequest,
    select_approvals,
    select_settled,
    transition,
)
from tidegate.security.taint.conversations import ConversationKey, clear_conversation, clear_with_conversations
from tidegate.security.taint.store import TaintKey, clear_taint
from tidegate.store.database import Database
from tidegate.store.tables import allowances as table

_HOUR_SECONDS = 3600.0
_Grant = tuple[AllowanceTerms, float | None]
"""Terms, and their seconds or None."""

AuditCallback = Callable[..., Awaitable[None]]
"""Writes an action and its details to the audit. If it raises, nothing is granted."""


class AllowanceRequest(NamedTuple):
    """The allowance that a person asks for along with an approval."""

    ttl: float | None
    """Seconds, or None for an allowance that never expires."""
    folder: str | None = None
    fixed_arguments: Sequence[str] = ()
    """The arguments that must keep the values of this call."""
    is_for_whole_server: bool = False


class ApprovalOptions(NamedTuple):
    """What a person grants along with an approval, so that similar calls are not held again."""

    trust_destinations: bool = False
    allowance: AllowanceRequest | None = None
    clear_taint: bool = False

    @property
    def actions(self) -> list[ApprovalAction]:
        """The actions that the person must be permitted to take."""
        chosen = zip((ApprovalAction.TRUST, ApprovalAction.ALLOW, ApprovalAction.CLEAR), self, strict=True)
        return [ApprovalAction.APPROVE, *(action for action, is_chosen in chosen if is_chosen)]


async def decide(
    approvals: ApprovalStore, approval: Approval, choice_id: str, decided_by: str, record: AuditCallback
) -> list[Allowance]:
    """Apply one of the held call's `choices_for`. Returns the allowances that it has made."""
    _check_is_open(approval)
    request = await approvals.load_request(approval)
    if choice_id not in [choice.id for choice in choices_for(request)]:
        raise UserError(
            "This call can only be allowed once, or denied."
            if choice_id in (HOUR, ALWAYS)
            else "There is no such choice."
        )
    if choice_id == DENY:
        await deny(approvals, approval, decided_by, record)
        return []
    offered = request.offer.grants if request.offer and choice_id != ONCE else []
    grants = [(terms, _HOUR_SECONDS if choice_id == HOUR else None) for terms in offered]
    return await _approve(approvals, approval, grants, decided_by, record, clears_taint=False)


async def approve(
    approvals: ApprovalStore, approval: Approval, options: ApprovalOptions, decided_by: str, record: AuditCallback
) -> list[str]:
    """Approve a held call with grants that the person has spelled out. Returns what else was done, in words."""
    _check_is_open(approval)
    request = await approvals.load_request(approval)
    if options.trust_destinations and not request.untrusted:
        raise UserError("This call has no destination that could be trusted.")
    grants: list[_Grant] = []
    if options.trust_destinations:
        grants += [(AllowanceTerms(destination=place), None) for place in request.untrusted]
    if options.allowance:
        grants.append((_build_terms(approval, request, options.allowance), options.allowance.ttl))
    await _approve(approvals, approval, grants, decided_by, record, clears_taint=options.clear_taint)
    return _describe(grants, clears_taint=options.clear_taint)


async def correct_label(database: Database, approval: Approval, decided_by: str, record: AuditCallback) -> Allowance:
    """Count a held call's tool as a read for everyone, and approve the held calls that this lets pass."""
    _check_is_open(approval)
    summary = approval.summary
    if not summary.is_inferred:
        raise UserError("This call does not show that its tool only reads. If you are sure, use `tidegate labels set`.")
    terms = AllowanceTerms(only_reads=[summary.server, summary.subject.removeprefix(f"{summary.server}__")])
    await record("labels.set", effect=Effect.READ, **_audit_fields(approval))
    async with database.write(is_urgent=True) as connection:
        existing = (one for one in await allowances.select_allowances(connection, EVERYONE) if one.terms == terms)
        correction = next(existing, None) or await allowances.grant(connection, EVERYONE, terms, decided_by, None)
        if not await _set_approved(connection, approval, decided_by, [correction], is_settled=False):
            raise UserError("Someone else has just decided on this call.")
        for other in await select_approvals(connection, only_open=True):
            if other.summary.is_inferred and other.summary[:3] == summary[:3]:  # The method, server and tool.
                await _set_approved(connection, other, decided_by, [correction], is_settled=True)
    return correction


async def deny(approvals: ApprovalStore, approval: Approval, decided_by: str, record: AuditCallback) -> None:
    """Deny a held call, or take back an approval that has not been spent."""
    if approval.state is not ApprovalState.APPROVED:
        _check_is_open(approval)
    async with approvals.database.write(is_urgent=True) as connection:
        if not await transition(connection, approval.id, approval.state, ApprovalState.DENIED, decided_by=decided_by):
            raise UserError("This call has just been decided on, or has run.")
    await record("approvals.deny", **_audit_fields(approval))


async def clear(
    database: Database, taint_key: TaintKey, record: AuditCallback, *, keeps_conversations: bool = False
) -> None:
    """Clear a principal's taint, once that is in the audit log."""
    kept = {"keeps_conversations": True} if keeps_conversations else {}
    await record("taint.clear", of=taint_key.person, through=taint_key.client, **kept)
    async with database.write(is_urgent=True) as connection:
        await (clear_taint if keeps_conversations else clear_with_conversations)(connection, taint_key)


async def clear_one_conversation(database: Database, key: ConversationKey, record: AuditCallback) -> None:
    """Clear what one conversation has read itself, once that is in the audit log."""
    await record("taint.clear", of=key.host.person, through=key.host.client, conversation=key.id)
    async with database.write(is_urgent=True) as connection:
        await clear_conversation(connection, key)


async def undo(approvals: ApprovalStore, approval: Approval, record: AuditCallback) -> None:
    """Take back a decision, and revoke what it granted. A call that has not run is pending again."""
    summary = approval.summary
    is_unspent = approval.state in (ApprovalState.APPROVED, ApprovalState.DENIED)
    if not (is_unspent or summary.granted):
        raise UserError("There is nothing to take back: this call is still waiting, or has run and granted nothing.")
    if approval.state is ApprovalState.DENIED:  # An allowance may let the call pass from now on.
        await record("approvals.undo", **_audit_fields(approval))
    async with approvals.database.write(is_urgent=True) as connection:
        if is_unspent and not await _reopen(connection, approval):
            raise UserError("This call has just been decided on, or has run.")
        await _revoke(connection, summary.granted)
    if approval.state is not ApprovalState.DENIED:
        await record("approvals.undo", revoked=list(summary.granted), **_audit_fields(approval))


async def revoke(database: Database, allowance: Allowance, record: AuditCallback) -> None:
    """Revoke an allowance. It is audited afterwards, so that a failing audit log cannot keep it in force."""
    async with database.write(is_urgent=True) as connection:
        await _revoke(connection, [allowance.id])
    await record("allowances.revoke", id=allowance.id, of=allowance.person, terms=str(allowance.terms))


async def _approve(
    approvals: ApprovalStore,
    approval: Approval,
    grants: Sequence[_Grant],
    decided_by: str,
    record: AuditCallback,
    *,
    clears_taint: bool,
) -> list[Allowance]:
    """Approve a call, make the allowances and settle the other calls that they cover, all in one transaction."""
    person = person_of(approval.taint_key.person)
    await record("approvals.approve", also=_describe(grants, clears_taint=clears_taint), **_audit_fields(approval))
    async with approvals.database.write(is_urgent=True) as connection:
        made = [await allowances.grant(connection, person, terms, decided_by, ttl) for terms, ttl in grants]
        if not await _set_approved(connection, approval, decided_by, made, is_settled=False):
            raise UserError("Someone else has just decided on this call.")
        if clears_taint and (conversation_id := approval.summary.conversation):
            await clear_conversation(connection, ConversationKey(approval.taint_key, conversation_id))
        elif clears_taint:
            await clear_taint(connection, approval.taint_key)
        active = await allowances.select_allowances(connection, person) if made else []
        for other, offer in await approvals.pending_offers(connection, person) if made else ():
            covering = [allowance for allowance in active if allowance.terms in offer.needs]
            if covering and all(terms in [one.terms for one in covering] for terms in offer.needs):
                await _set_approved(connection, other, decided_by, covering, is_settled=True)
    return made


async def _set_approved(
    connection: AsyncConnection, approval: Approval, decided_by: str, granted: list[Allowance], *, is_settled: bool
) -> bool:
    summary = approval.summary._replace(granted=[allowance.id for allowance in granted], is_settled=is_settled)
    summary = summary._replace(is_relabelled=any(allowance.terms.only_reads for allowance in granted))
    changes: dict[str, Any] = {"decided_by": decided_by, "summary": summary._asdict()}
    if not is_settled:
        changes["expires_at"] = clock.time() + approval.expires_at - approval.created_at
    return await transition(connection, approval.id, ApprovalState.PENDING, ApprovalState.APPROVED, **changes)


async def _reopen(connection: AsyncConnection, approval: Approval) -> bool:
    summary = approval.summary._replace(granted=(), is_settled=False, is_relabelled=False)._asdict()
    return await transition(
        connection, approval.id, approval.state, ApprovalState.PENDING, decided_by=None, summary=summary
    )


async def _revoke(connection: AsyncConnection, allowance_ids: Sequence[str]) -> None:
    """Revoke allowances. The calls that they had settled, and that have not run, wait for a decision again."""
    await allowances.revoke(connection, table.c.id.in_(allowance_ids))
    for settled in await select_settled(connection):
        if not set(allowance_ids).isdisjoint(settled.summary.granted):
            await _reopen(connection, settled)


def _describe(grants: Sequence[_Grant], *, clears_taint: bool) -> list[str]:
    granted = [str(terms) + (f" for {seconds:g} s" if seconds else "") for terms, seconds in grants]
    return granted + ["clear the taint"] * clears_taint


def _build_terms(approval: Approval, request: HeldRequest, requested: AllowanceRequest) -> AllowanceTerms:
    summary, arguments = approval.summary, request.arguments
    if summary.reason in NO_ALLOWANCE_REASONS:
        raise UserError("No allowance covers `approve: always`, or a credential in the arguments.")
    if requested.is_for_whole_server and not (requested.folder or requested.fixed_arguments):
        raise UserError("An allowance for a whole server needs a folder, or an argument to keep.")
    if requested.folder and summary.effect in OUTWARD_EFFECTS:
        raise UserError("A folder does not limit where a call goes. Trust its destination instead.")
    if requested.folder and (miss := why_not_covered(requested.folder, _paths_of(request))):
        raise UserError(f"This call is not within {requested.folder}: {miss}.")
    for name in set(requested.fixed_arguments) - set(arguments):
        raise UserError(f"This call has no argument `{name}`. It has: {', '.join(arguments)}.")
    values = fixed_values({name: arguments[name] for name in requested.fixed_arguments})
    subject = None if requested.is_for_whole_server else summary.subject
    has_secret = any(DataLabel.SECRET in source.labels for source in summary.sources)
    return AllowanceTerms(None, summary.server, subject, requested.folder, values, has_secret)


def _paths_of(request: HeldRequest) -> list[CallPath]:
    if request.files:
        return [CallPath(text, (place,), is_literal=True) for text, place in request.files.items()]
    return [CallPath(text, follow(text, None, PathResolver())) for _, text in named_paths(request.arguments)]


def _check_is_open(approval: Approval) -> None:
    if not approval.is_open:
        state = "expired" if approval.state is ApprovalState.PENDING else approval.state
        raise UserError(f"This call is no longer waiting: it is {state}.")


def _audit_fields(approval: Approval) -> dict[str, Any]:
    (person, client), summary = approval.taint_key, approval.summary
    call = {"approval": approval.id, "tool": summary.subject, "call_id": summary.call_id}
    return call | {"of": person, "through": client}
