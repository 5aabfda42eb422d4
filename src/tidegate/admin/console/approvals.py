"""The page of one held call, and the forms that decide on it."""

from typing import Any

from tidegate.admin.actions.approvals import decide_call, deny_call, find_allowance, revoke_allowance, undo_decision
from tidegate.admin.actions.pins_and_labels import confirm_read_only
from tidegate.admin.console import flow_diagram, render
from tidegate.admin.console.approval_list import ApprovalList
from tidegate.admin.console.page_context import PageContext
from tidegate.admin.console.permissions import approvers_for, may_choose, may_decide, may_see, may_see_others, may_undo
from tidegate.auth.oauth.forms import OAuthError
from tidegate.core.errors import UserError
from tidegate.core.principal import OWNER, person_of
from tidegate.core.verdict import Reason
from tidegate.security.allowances.store import select_allowances
from tidegate.security.allowances.terms import EVERYONE
from tidegate.security.approvals.choices import DENY, ONLY_READS, choices_for, correction_for
from tidegate.security.approvals.preview import load_preview
from tidegate.security.approvals.store import Approval, ApprovalState, find_approval, select_approvals
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS


class ApprovalPages:
    """Serves `/console/approvals`: the list, and each call below it."""

    def __init__(self) -> None:
        self._list = ApprovalList()

    async def show(self, ctx: PageContext, approval_id: str) -> None:
        if not approval_id:
            return await self._list.show(ctx)
        if (approval := await _find_visible_approval(ctx, approval_id)) is None:
            return await self._show_gone(ctx)
        runtime, viewer, person = ctx.runtime, ctx.session_user, approval.taint_key.person
        request = await runtime.approvals.load_request(approval)
        async with runtime.database.read() as connection:
            allowances = await select_allowances(
                connection, EVERYONE if approval.summary.is_relabelled else person_of(person)
            )
        granted = [allowance for allowance in allowances if allowance.id in approval.summary.granted]
        choices, shown = choices_for(request), None
        permitted = [choice for choice in choices if may_choose(runtime, viewer, approval, choice)]
        if not render.is_refresh(ctx.request):  # What a person is reading never changes under their eyes.
            shown = await load_preview(approval, request, may_read_files=viewer.person == OWNER)
        withheld = next((choice for choice in choices if choice not in permitted), None)
        return await ctx.render(
            "approval",
            clients=[approval.taint_key.client, *(allowance.terms.client for allowance in granted)],
            approval=approval,
            held_request=request,
            preview=shown,
            why=HOLD_EXPLANATIONS[Reason(approval.summary.reason)],
            flow=flow_diagram.diagram_for_approval(approval),
            choices=permitted,
            withheld=withheld,
            approvers=approvers_for(runtime, viewer, approval, withheld) if withheld else [],
            correction=correction_for(approval),
            granted=granted,
            may_undo=may_undo(runtime, viewer, approval),
            **await self._onward(ctx, approval),
        )

    async def handle_post(self, ctx: PageContext, approval_id: str) -> None:
        """Decide on a call, take that back, or revoke an allowance. With no id, the form is one of the list's."""
        action = ctx.form["do"]
        if action == "clear" and not approval_id:
            return await self._list.clear_taint(ctx)
        if action == "revoke":
            allowance = await find_allowance(ctx.admin, ctx.form["id"])
            if allowance and allowance.terms.only_reads:
                ctx.require_admin()
            if allowance and may_see(ctx.runtime, ctx.session_user, allowance.person):
                await revoke_allowance(ctx.admin, allowance)
            return await ctx.redirect("approvals", approval_id, done="revoked")
        if (approval := await _find_visible_approval(ctx, approval_id)) is None:
            return await self._show_gone(ctx)
        try:
            done = await (_undo(ctx, approval) if action == "undo" else _decide(ctx, approval, action))
        except UserError:
            if await _find_visible_approval(ctx, approval_id) == approval:
                raise
            done = "overtaken"
        return await ctx.redirect("approvals", approval_id, done=done)

    async def _show_gone(self, ctx: PageContext) -> None:
        """Answer alike for an expired call and for another's. An open page takes its last state from this."""
        status = 200 if render.is_refresh(ctx.request) else 404
        sees_all = may_see_others(ctx.runtime, ctx.session_user)
        await ctx.render("approval_gone", status, sees_all=sees_all, **await self._onward(ctx, None))

    async def _onward(self, ctx: PageContext, shown: Approval | None) -> dict[str, Any]:
        waiting = await _other_waiting_calls(ctx, shown)
        return {"more_waiting": len(waiting), "next_call": next(iter(await self._list.rows(ctx, waiting[:1])), None)}


async def _decide(ctx: PageContext, approval: Approval, choice_id: str) -> str | None:
    """Apply a choice. Returns the key of a message, if the page needs one."""
    if choice_id == ONLY_READS:
        ctx.require_admin()
        await confirm_read_only(ctx.admin, approval)
        return None
    choices = choices_for(await ctx.runtime.approvals.load_request(approval))
    if (choice := next((choice for choice in choices if choice.id == choice_id), None)) is None:
        raise UserError("That is not one of the choices for this call.")
    if not may_choose(ctx.runtime, ctx.session_user, approval, choice):
        raise _not_allowed("make that choice")
    if choice.id == DENY and approval.state is ApprovalState.APPROVED:
        await deny_call(ctx.admin, approval)
    elif approval.is_open:
        await decide_call(ctx.admin, approval, choice.id)
    else:
        return "overtaken"
    return None


async def _undo(ctx: PageContext, approval: Approval) -> str:
    # A button that said "Take back the approval" must not lift a denial that has come since.
    if ctx.form["state"] != approval.state:
        return "overtaken"
    if not may_undo(ctx.runtime, ctx.session_user, approval):
        raise _not_allowed("take that decision back")
    await undo_decision(ctx.admin, approval)
    return "undone"


async def _find_visible_approval(ctx: PageContext, approval_id: str) -> Approval | None:
    async with ctx.runtime.database.read() as connection:
        approval = await find_approval(connection, approval_id)
    return approval if approval and may_see(ctx.runtime, ctx.session_user, approval.taint_key.person) else None


async def _other_waiting_calls(ctx: PageContext, shown: Approval | None) -> list[Approval]:
    """Return the other calls that wait for this viewer. The same app's come first, and then the viewer's own."""
    async with ctx.runtime.database.read() as connection:
        waiting = await select_approvals(connection, only_open=True)
    people = {call.taint_key.person for call in waiting}
    theirs = {person for person in people if may_decide(ctx.runtime, ctx.session_user, person)}
    others = [call for call in waiting if call.taint_key.person in theirs and not (shown and call.id == shown.id)]
    others.sort(key=lambda call: person_of(call.taint_key.person) != ctx.session_user.person)
    return sorted(others, key=lambda call: not (shown and call.taint_key == shown.taint_key))


def _not_allowed(what: str) -> OAuthError:
    advice = "Go back: the call's page says who can. `guard.approvers` in the config decides that."
    return OAuthError("not_allowed", f"You may not {what}.", advice, status=403)
