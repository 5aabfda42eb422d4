"""Applies a person's decision on a held call, a taint or an allowance, wherever they make it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from tidegate.config.guard import ApprovalAction
from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel
from tidegate.core.principal import person_of
from tidegate.core.text import REDACTED, shorten
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import encode
from tidegate.security import allowances
from tidegate.security.allowances import NO_ALLOWANCE_REASONS, AllowanceTerms, paths_stay_under, value_digest
from tidegate.security.approvals.store import Approval, ApprovalState, ApprovalStore, HeldRequest, transition
from tidegate.security.scan import has_credential
from tidegate.security.taint.store import TaintKey, clear_taint
from tidegate.store.database import Database
from tidegate.store.tables import allowances as table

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


def available_actions(approval: Approval, request: HeldRequest) -> set[ApprovalAction]:
    """Return the actions that would make a difference to calls like this one."""
    summary, actions = approval.summary, {ApprovalAction.APPROVE}
    if summary.reason not in NO_ALLOWANCE_REASONS:
        actions.add(ApprovalAction.ALLOW)
        actions |= {ApprovalAction.TRUST} if request.untrusted and summary.reason != Reason.SECRET_READ else set()
        actions |= {ApprovalAction.CLEAR} if summary.marks else set()
    return actions


async def approve(
    approvals: ApprovalStore, approval: Approval, options: ApprovalOptions, decided_by: str, record: AuditCallback
) -> list[str]:
    """Approve a held call and apply the options, in one transaction. Returns what else was done, in words."""
    _check_is_open(approval)
    request, person = await approvals.load_request(approval), person_of(approval.taint_key.person)
    if options.trust_destinations and not request.untrusted:
        raise UserError("This call has no destination that could be trusted.")
    grants: list[tuple[AllowanceTerms, float | None]] = []
    if options.trust_destinations:
        grants += [(AllowanceTerms(destination=place), None) for place in request.untrusted]
    if options.allowance:
        grants.append((_build_terms(approval, request, options.allowance), options.allowance.ttl))
    extra_actions = [str(terms) + (f" for {seconds:g} s" if seconds else "") for terms, seconds in grants]
    extra_actions += ["clear the taint"] * options.clear_taint
    await record("approvals.approve", also=extra_actions, **_audit_fields(approval))
    async with approvals.database.write(is_urgent=True) as connection:
        expires_at = clock.time() + approval.expires_at - approval.created_at
        changes = {"decided_by": decided_by, "expires_at": expires_at}
        if not await transition(connection, approval.id, ApprovalState.PENDING, ApprovalState.APPROVED, **changes):
            raise UserError("Someone else has just decided on this call.")
        for terms, seconds in grants:
            await allowances.grant(connection, person, terms, decided_by, seconds)
        if options.clear_taint:
            await clear_taint(connection, approval.taint_key)
    return extra_actions


async def deny(approvals: ApprovalStore, approval: Approval, decided_by: str, record: AuditCallback) -> None:
    """Deny a held call, or take back an approval that has not been spent."""
    if approval.state is not ApprovalState.APPROVED:
        _check_is_open(approval)
    async with approvals.database.write(is_urgent=True) as connection:
        if not await transition(connection, approval.id, approval.state, ApprovalState.DENIED, decided_by=decided_by):
            raise UserError("This call has just been decided on, or has run.")
    await record("approvals.deny", **_audit_fields(approval))


async def clear(database: Database, taint_key: TaintKey, record: AuditCallback) -> None:
    """Clear a principal's taint, once that is in the audit log."""
    await record("taint.clear", of=taint_key.person, through=taint_key.client)
    async with database.write(is_urgent=True) as connection:
        await clear_taint(connection, taint_key)


async def revoke(database: Database, allowance: allowances.Allowance, record: AuditCallback) -> None:
    """Revoke an allowance. It is audited afterwards, so that a failing audit log cannot keep it in force."""
    async with database.write(is_urgent=True) as connection:
        await allowances.revoke(connection, table.c.id == allowance.id)
    await record("allowances.revoke", id=allowance.id, of=allowance.person, terms=str(allowance.terms))


def _build_terms(approval: Approval, request: HeldRequest, requested: AllowanceRequest) -> AllowanceTerms:
    summary, arguments = approval.summary, request.arguments
    if summary.reason in NO_ALLOWANCE_REASONS:
        raise UserError("No allowance covers `approve: always`, or a credential in the arguments.")
    if requested.is_for_whole_server and not (requested.folder or requested.fixed_arguments):
        raise UserError("An allowance for a whole server needs a folder, or an argument to keep.")
    if requested.folder and summary.effect in OUTWARD_EFFECTS:
        raise UserError("A folder does not limit where a call goes. Trust its destination instead.")
    if requested.folder and not paths_stay_under(requested.folder, arguments):
        advice = "All of its paths must be absolute, below that folder, and not hidden."
        raise UserError(f"This call is not within {requested.folder}. {advice}")
    for name in set(requested.fixed_arguments) - set(arguments):
        raise UserError(f"This call has no argument `{name}`. It has: {', '.join(arguments)}.")
    values = {
        name.casefold(): [value_digest(arguments[name]), _display_value(name, arguments[name])]
        for name in requested.fixed_arguments
    }
    subject = None if requested.is_for_whole_server else summary.subject
    has_secret = any(DataLabel.SECRET in source.labels for source in summary.sources)
    return AllowanceTerms(None, summary.server, subject, requested.folder, values, has_secret)


def _display_value(name: str, value: Any) -> str:
    """Return a short form of a value, with no credential in it. Unlike the call, it is stored unencrypted."""
    return REDACTED if has_credential({name: value}) else shorten(encode(value).decode(), 80)


def _check_is_open(approval: Approval) -> None:
    if not approval.is_open:
        state = "expired" if approval.state is ApprovalState.PENDING else approval.state
        raise UserError(f"This call is no longer waiting: it is {state}.")


def _audit_fields(approval: Approval) -> dict[str, Any]:
    (person, client), summary = approval.taint_key, approval.summary
    call = {"approval": approval.id, "tool": summary.subject, "call_id": summary.call_id}
    return call | {"of": person, "through": client}
