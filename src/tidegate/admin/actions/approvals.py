"""Decides on held calls, and undoes what the flow guard remembers: allowances and taint."""

from functools import partial
from typing import Any

from tidegate.admin.actions.context import AdminContext
from tidegate.security.allowances.store import Allowance, select_allowances
from tidegate.security.approvals import decisions
from tidegate.security.approvals.choices import DENY
from tidegate.security.approvals.decisions import ApprovalOptions
from tidegate.security.approvals.store import Approval, ApprovalState, ApprovalStore
from tidegate.security.taint.conversations import ConversationKey
from tidegate.security.taint.store import TaintKey


async def decide_call(admin: AdminContext, approval: Approval, choice_id: str) -> list[Allowance]:
    """Apply one of a held call's choices. Returns the allowances that it has made."""
    record = partial(_queue_record, admin) if choice_id == DENY else admin.record
    return await decisions.decide(ApprovalStore(admin.database, admin.secret), approval, choice_id, admin.user, record)


async def undo_decision(admin: AdminContext, approval: Approval) -> None:
    """Take back an approval or a denial, with all that it granted."""
    record = admin.record if approval.state is ApprovalState.DENIED else partial(_queue_record, admin)
    await decisions.undo(ApprovalStore(admin.database, admin.secret), approval, record)


async def approve_call(admin: AdminContext, approval: Approval, options: ApprovalOptions) -> list[str]:
    """Let a held call run once. Returns a description of each further thing that `options` granted."""
    store = ApprovalStore(admin.database, admin.secret)
    return await decisions.approve(store, approval, options, admin.user, admin.record)


async def deny_call(admin: AdminContext, approval: Approval) -> None:
    """Refuse a held call, or take back an approval that has not been spent."""
    store = ApprovalStore(admin.database, admin.secret)
    await decisions.deny(store, approval, admin.user, partial(_queue_record, admin))


async def find_allowance(admin: AdminContext, allowance_id: str) -> Allowance | None:
    return next((allowance for allowance in await admin.read(select_allowances) if allowance.id == allowance_id), None)


async def revoke_allowance(admin: AdminContext, allowance: Allowance) -> None:
    await decisions.revoke(admin.database, allowance, partial(_queue_record, admin))


async def clear_taint(admin: AdminContext, taint_key: TaintKey, *, keeps_conversations: bool = False) -> None:
    """Forget what one user's app has read. That lets more calls through, so it is recorded first."""
    await decisions.clear(admin.database, taint_key, admin.record, keeps_conversations=keeps_conversations)


async def clear_conversation(admin: AdminContext, key: ConversationKey) -> None:
    await decisions.clear_one_conversation(admin.database, key, admin.record)


async def _queue_record(admin: AdminContext, action: str, **detail: Any) -> None:
    admin.record_later(action, **detail)
