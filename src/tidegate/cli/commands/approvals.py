"""`tidegate approvals`: lists, shows, approves and denies held calls."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from tidegate.admin.actions.approvals import approve_call, decide_call, deny_call, undo_decision
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.terminal import format_time, show, show_json, show_table
from tidegate.config import units
from tidegate.config.guard import ApprovalAction
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, printable
from tidegate.core.value_display import quoted_lines
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving.logs import eprint
from tidegate.security.approvals.choices import ALWAYS, HOUR, choices_for
from tidegate.security.approvals.decisions import AllowanceRequest, ApprovalOptions, available_actions
from tidegate.security.approvals.store import Approval, ApprovalStore, HeldRequest, find_approval, select_approvals
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS

app = Typer()

ApprovalId = Annotated[str, Argument(metavar="ID", help="The held call's id.")]


@app.command("list")
def list_(
    everything: Annotated[bool, Option("--all", help="Also those decided lately.")] = False,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """List the calls that wait for a person."""

    async def print_approvals(admin: AdminContext) -> None:
        held = await admin.read(partial(select_approvals, only_open=not everything))
        if as_json:
            approvals = ApprovalStore(admin.database, admin.secret)
            return show_json([_approval_json(call, await approvals.load_request(call)) for call in held])
        rows = [(call.id, *call.taint_key, call.summary.subject, call.summary.reason, call.state) for call in held]
        heading = ("ID", "USER", "CLIENT", "CALL", "REASON", "STATE")
        return show_table([heading, *rows]) if rows else eprint("No call is held.")

    run_admin(options.storage(config_file, data), print_approvals)


options.set_default_command(app, list_)


@app.command("show")
def show_(
    approval_id: ApprovalId,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show a held call's real arguments, and where its taint came from."""

    async def print_approval(admin: AdminContext) -> None:
        approval = await _find_approval(admin, approval_id)
        request = await ApprovalStore(admin.database, admin.secret).load_request(approval)
        if as_json:
            return show_json(_approval_json(approval, request))
        show("\n".join(describe_hold(approval, request)))
        return eprint("\n".join(_decision_hints(approval, request))) if approval.is_open else None

    run_admin(options.storage(config_file, data), print_approval)


@app.command()
def approve(
    approval_id: ApprovalId,
    like_this: Annotated[
        Literal["1h", "always"] | None, Option(metavar="1h|always", help="Also give the grant that the call offers.")
    ] = None,
    trust: Annotated[bool, Option("--trust", help="Also trust its destinations.")] = False,
    allow: Annotated[
        str | None, Option(metavar="1h|always", help="Also allow its tool, for a time or for good.")
    ] = None,
    under: Annotated[str | None, Option(metavar="FOLDER", help="Allow only paths below this folder.")] = None,
    same: Annotated[
        list[str] | None, Option(metavar="ARGUMENT", help="Allow only this call's value. May be repeated.")
    ] = None,
    whole_server: Annotated[bool, Option("--whole-server", help="Allow the server's other tools likewise.")] = False,
    clear: Annotated[bool, Option("--clear", help="The conversation is a new one: clear the taint.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Let the identical call run once."""
    if like_this and (trust or allow or clear):
        raise UserError("Give --like-this alone. It grants exactly what `tidegate approvals show` offers.")
    if allow is None and (under or same or whole_server):
        raise UserError("Say for how long, too: --allow 1h, or --allow always.")
    if allow is not None and allow != "always" and (allow.isdigit() or not units.parse_duration(allow)):
        raise UserError("Give --allow a time, like 1h or 7d, or the word always.")
    folder = under and str(Path(under).expanduser().absolute())
    allowance_request = AllowanceRequest(units.parse_duration(allow or "") or None, folder, same or (), whole_server)
    approval_options = ApprovalOptions(trust, allowance_request if allow else None, clear)

    async def run(admin: AdminContext) -> None:
        approval = await _find_approval(admin, approval_id)
        if like_this:
            granted = await decide_call(admin, approval, ALWAYS if like_this == "always" else HOUR)
            also = [str(allowance.terms) + " for an hour" * bool(allowance.expires_at) for allowance in granted]
        else:
            also = await approve_call(admin, approval, approval_options)
        eprint(f"Approved. The identical call of {printable(approval.summary.subject)} will run once.")
        for grant in also:
            eprint(f"For {approval.taint_key.person}: {escape_invisible(grant)}")

    run_admin(options.storage(config_file, data), run)


@app.command()
def deny(
    approval_id: Annotated[str | None, Argument(metavar="[ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every call that waits.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Refuse a held call, or take back an approval that has not been used."""
    if everything == bool(approval_id):
        raise UserError("Name one held call, or give --all.")

    async def run(admin: AdminContext) -> None:
        if approval_id:
            held = [await _find_approval(admin, approval_id)]
        else:
            held = await admin.read(partial(select_approvals, only_open=True))
        for approval in held:
            await deny_call(admin, approval)
            eprint(f"Denied {approval.id}.")

    run_admin(options.storage(config_file, data), run)


@app.command()
def undo(approval_id: ApprovalId, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Take back an approval or a denial, with all that it granted."""

    async def run(admin: AdminContext) -> None:
        await undo_decision(admin, await _find_approval(admin, approval_id))
        eprint("The decision is taken back.")

    run_admin(options.storage(config_file, data), run)


def describe_hold(approval: Approval, request: HeldRequest) -> list[str]:
    """Describe a held call for the person who decides: why it is held, what it would send, and what was read."""
    summary, taint_key = approval.summary, approval.taint_key
    lines = [
        f"{escape_invisible(summary.subject)}, for {taint_key.person} through {taint_key.client}",
        f"Held because {HOLD_EXPLANATIONS[Reason(summary.reason)]} ({summary.reason}).",
        f"It is {approval.state}, and expires at {format_time(approval.expires_at)}.",
        "",
        "What would be sent:",
    ]
    lines += quoted_lines(request.shown)
    if request.untrusted:
        lines += ["", "Not trusted:", *(f"  {escape_invisible(destination)}" for destination in request.untrusted)]
    if summary.sources or summary.is_always_tainted:
        lines += ["", "Read before:"]
        lines += ["  Whatever it reads by itself: it is always tainted"] * summary.is_always_tainted
        for source in summary.sources:
            labels = ", ".join(source.labels)
            lines.append(f"  {escape_invisible(str(source))} ({labels}) at {format_time(source.time)}")
    return lines


def _decision_hints(approval: Approval, request: HeldRequest) -> list[str]:
    flags = {
        ApprovalAction.TRUST: "--trust     also trust these destinations",
        ApprovalAction.ALLOW: "--allow 1h  also allow this tool; or `always`. Limit it with --under or --same",
        ApprovalAction.CLEAR: "--clear     the conversation is a new one: clear the taint",
    }
    more = [f"    {flags[act]}" for act in flags if act in available_actions(approval, request)]
    commands = (f"  tidegate approvals {verb} {approval.id}" for verb in ("deny", "approve"))
    return ["", "To decide:", *commands, *more]


def _approval_json(approval: Approval, request: HeldRequest) -> Object:
    summary = approval.summary
    return {
        "id": approval.id,
        "state": approval.state,
        "user": approval.taint_key.person,
        "client": approval.taint_key.client,
        "method": summary.method,
        "tool": summary.subject,
        "arguments": request.shown,
        "reason": summary.reason,
        "untrusted": request.untrusted,
        "taint": [source.to_json() for source in summary.sources],
        "always_tainted": summary.is_always_tainted,
        "call_id": summary.call_id,
        "created_at": timestamp(approval.created_at),
        "expires_at": timestamp(approval.expires_at),
        "decided_by": approval.decided_by,
        "choices": [{"id": choice.id, "label": choice.label} for choice in choices_for(request)],
    }


async def _find_approval(admin: AdminContext, approval_id: str) -> Approval:
    async with admin.database.read() as connection:
        approval = await find_approval(connection, approval_id.strip())
    if approval is None:
        advice = "It may have expired; or name the gateway's own config with --config."
        raise UserError(f"No such call is held in {admin.database.name}. {advice}")
    return approval
