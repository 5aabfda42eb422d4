"""The Approvals pages: held calls, taint and allowances, and the forms that decide on them."""

from typing import Any

from tidegate.admin.actions.approvals import approve_call, clear_taint, deny_call, find_allowance, revoke_allowance
from tidegate.admin.console import flow_diagram
from tidegate.admin.console.page_context import PageContext
from tidegate.admin.console.permissions import may_see, permitted_actions
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, OAuthError
from tidegate.config.guard import ApprovalAction
from tidegate.core.verdict import Reason
from tidegate.security.allowances.store import select_allowances
from tidegate.security.approvals import decisions
from tidegate.security.approvals.decisions import AllowanceRequest, ApprovalOptions
from tidegate.security.approvals.store import Approval, find_approval, select_approvals
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS
from tidegate.security.taint.store import TaintKey, select_taints

MAX_SHOWN = 200
MAX_DIAGRAMS = 5

_ALLOWANCE_SECONDS = {"hour": 3600.0, "always": None}


async def show(ctx: PageContext, approval_id: str) -> None:
    await (_show_one(ctx, approval_id) if approval_id else _show_all(ctx))


async def handle_post(ctx: PageContext, approval_id: str) -> None:
    """Decide on one held call. With no id, clear a taint or revoke an allowance."""
    if approval_id:
        await _decide(ctx, await _find_visible_approval(ctx, approval_id))
        return await ctx.redirect("approvals", approval_id)
    if ctx.form["do"] == "clear":
        taint_key = TaintKey(ctx.form["user"], ctx.form["client"])
        _require_permission(ctx, taint_key.person, ApprovalAction.CLEAR)
        await clear_taint(ctx.admin, taint_key)
        return await ctx.redirect("approvals", done="cleared")
    allowance = await find_allowance(ctx.admin, ctx.form["id"])
    if allowance and may_see(ctx.runtime, ctx.session_user, allowance.person):
        await revoke_allowance(ctx.admin, allowance)
    return await ctx.redirect("approvals", done="revoked")


async def _show_all(ctx: PageContext) -> None:
    runtime, session_user = ctx.runtime, ctx.session_user
    async with runtime.database.read() as connection:
        pending = await select_approvals(connection, only_open=True)
        allowances, taints = await select_allowances(connection), await select_taints(connection)

    def visible(pairs: list[tuple[str, Any]]) -> list[Any]:
        """Filter (person, item) pairs to the items that this user may see, with their own first."""
        seen = [(who, item) for who, item in pairs if ctx.matches_search(who)]
        seen = [(who, item) for who, item in seen if may_see(runtime, session_user, who)]
        seen.sort(key=lambda pair: pair[0] != session_user.person)
        return [item for _, item in seen[:MAX_SHOWN]]

    held = visible([(call.taint_key.person, call) for call in reversed(pending)])
    tainted = [call for call in held if call.summary.marks]
    diagrams = {}
    for taint_key in list(dict.fromkeys(call.taint_key for call in tainted))[:MAX_DIAGRAMS]:
        calls = [call for call in tainted if call.taint_key == taint_key]
        diagrams[taint_key] = flow_diagram.diagram_for_approvals(calls, is_linked=True)
    tainted_apps = visible([(who.person, (who, taint)) for who, taint in taints.items() if taint.sources])
    await ctx.render(
        "approvals",
        clients=[*(call.taint_key.client for call in held), *(who.client for who, _ in tainted_apps)],
        held=held,
        diagrams=diagrams,
        allowances=visible([(allowance.person, allowance) for allowance in allowances]),
        taints=tainted_apps,
        max_shown=MAX_SHOWN,
        may_clear=lambda user: ApprovalAction.CLEAR in permitted_actions(runtime, session_user, user),
    )


async def _show_one(ctx: PageContext, approval_id: str) -> None:
    approval = await _find_visible_approval(ctx, approval_id)
    held_request = await ctx.runtime.approvals.load_request(approval)
    permitted = permitted_actions(ctx.runtime, ctx.session_user, approval.taint_key.person)
    arguments = held_request.arguments
    await ctx.render(
        "approval",
        clients=[approval.taint_key.client],
        approval=approval,
        why=HOLD_EXPLANATIONS[Reason(approval.summary.reason)],
        held_request=held_request,
        flow=flow_diagram.diagram_for_approvals([approval], is_linked=False),
        actions=decisions.available_actions(approval, held_request) & permitted,
        folders=[terms.folder for terms in (held_request.offer.grants if held_request.offer else ()) if terms.folder],
        arguments=list(arguments)[:MAX_SHOWN],
    )


async def _decide(ctx: PageContext, approval: Approval) -> None:
    """Approve or deny. Anyone may deny their own call, and all else needs a permission in `guard.approvers`."""
    form = ctx.form
    if form["do"] != "approve":
        if ctx.session_user.person != approval.taint_key.person:
            _require_permission(ctx, approval.taint_key.person, ApprovalAction.APPROVE)
        return await deny_call(ctx.admin, approval)
    kind, _, value = form.get("limit", "").partition(":")
    folder = value if kind == "under" else None
    same = [value] if kind == "same" else []
    allowance_request = AllowanceRequest(_ALLOWANCE_SECONDS.get(form.get("allow", "")), folder, same, "server" in form)
    is_allowed = form.get("allow") in _ALLOWANCE_SECONDS
    approval_options = ApprovalOptions("trust" in form, allowance_request if is_allowed else None, "clear" in form)
    _require_permission(ctx, approval.taint_key.person, *approval_options.actions)
    await approve_call(ctx.admin, approval, approval_options)
    return None


async def _find_visible_approval(ctx: PageContext, approval_id: str) -> Approval:
    async with ctx.runtime.database.read() as connection:
        approval = await find_approval(connection, approval_id)
    if approval is None or not may_see(ctx.runtime, ctx.session_user, approval.taint_key.person):
        cause = f"No such call is held for {ctx.session_user.user}. It may have expired."
        raise OAuthError("not_found", cause, "If you still want it, have your app make the call again.", status=404)
    return approval


def _require_permission(ctx: PageContext, user: str, *actions: ApprovalAction) -> None:
    for action in sorted(set(actions) - permitted_actions(ctx.runtime, ctx.session_user, user)):
        cause = f"`guard.approvers` does not let you {action} for this user."
        raise OAuthError("not_allowed", cause, CONTACT_ADMIN_ADVICE, status=403)
