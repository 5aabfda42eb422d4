"""`tidegate approvals`: lists, shows, approves and denies held calls."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from tidegate.admin.actions.approvals import approve_call, decide_call, deny_call, undo_decision
from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.pins_and_labels import confirm_read_only
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.holds.keyboard import require_terminal
from tidegate.cli.holds.prompt import HoldPrompt, app_names
from tidegate.cli.holds.watch import watch
from tidegate.cli.terminal import format_time, show, show_json, show_table
from tidegate.config import units
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, printable
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving.logs import eprint
from tidegate.security.approvals.choices import ALWAYS, DENY, HOUR, ONCE, ONLY_READS, choices_for
from tidegate.security.approvals.decisions import AllowanceRequest, ApprovalOptions
from tidegate.security.approvals.preview import outline
from tidegate.security.approvals.store import Approval, ApprovalStore, HeldRequest, find_approval, select_approvals

app = Typer()

ApprovalId = Annotated[str, Argument(metavar="ID", help="The held call's id.")]

_COMMANDS = {
    ONCE: "approve",
    HOUR: "approve --like-this 1h",
    ALWAYS: "approve --like-this always",
    ONLY_READS: "approve --only-reads",
    DENY: "deny",
}
_SHORT_REASONS: dict[str, str] = {
    Reason.APPROVAL_REQUIRED: "always needs approval",
    Reason.CREDENTIAL_IN_ARGUMENTS: "has a password or key",
    Reason.SECRET_READ: "a secret was read",
    Reason.TAINTED_CHANGE: "may change something",
    Reason.TAINTED_ADD: "creates something",
    Reason.PRIVATE_TO_SINK: "could leak private data",
    Reason.NO_DESTINATION: "names no destination",
    Reason.UNCLEAR_DESTINATION: "unclear address",
    Reason.UNTRUSTED_DESTINATION: "untrusted destination",
    Reason.UNTRUSTED_LINK: "untrusted link",
}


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
        return show_table(await _table_rows(admin, held)) if held else eprint("No call is held.")

    run_admin(options.storage(config_file, data), print_approvals)


@app.callback(invoke_without_command=True)
def list_or_watch(
    context: Context,
    is_watching: Annotated[
        bool, Option("--watch", help="Show each held call as it comes, and decide with one key.")
    ] = False,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    if not is_watching:
        return options.run_default_command(context, list_, as_json=as_json, config_file=config_file, data=data)
    if as_json or context.invoked_subcommand:
        raise UserError("--watch goes with no subcommand, and not with --json.")
    require_terminal()
    return run_admin(options.storage(config_file, data), watch)


@app.command("show")
def show_(
    approval_id: ApprovalId,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show what a held call would do, why it is held, and the command for each choice."""

    async def print_approval(admin: AdminContext) -> None:
        approval = await _find_approval(admin, approval_id)
        if as_json:
            request = await ApprovalStore(admin.database, admin.secret).load_request(approval)
            return show_json(_approval_json(approval, request))
        prompt = await HoldPrompt.load(admin, approval)
        state = f"It is {approval.state}, and expires at {format_time(approval.expires_at)}."
        show("\n".join([*prompt.description(), f"{state} The reason's code is {approval.summary.reason}."]))
        return eprint("\n".join(_decision_commands(prompt, config_file, data))) if approval.is_open else None

    run_admin(options.storage(config_file, data), print_approval)


@app.command()
def approve(
    approval_id: ApprovalId,
    like_this: Annotated[
        Literal["1h", "always"] | None, Option(metavar="1h|always", help="Also give the grant that the call offers.")
    ] = None,
    only_reads: Annotated[
        bool, Option("--only-reads", help="Also correct its tool's inferred label to a read, for everyone.")
    ] = False,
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
    if only_reads and (like_this or trust or allow or clear):
        raise UserError("Give --only-reads alone.")
    if allow is None and (under or same or whole_server):
        raise UserError("Say for how long, too: --allow 1h, or --allow always.")
    if allow is not None and allow != "always" and (allow.isdigit() or not units.parse_duration(allow)):
        raise UserError("Give --allow a time, like 1h or 7d, or the word always.")
    folder = under and str(Path(under).expanduser().absolute())
    allowance_request = AllowanceRequest(units.parse_duration(allow or "") or None, folder, same or (), whole_server)
    approval_options = ApprovalOptions(trust, allowance_request if allow else None, clear)

    async def run(admin: AdminContext) -> None:
        approval = await _find_approval(admin, approval_id)
        if only_reads:
            correction = await confirm_read_only(admin, approval)
            tool = escape_invisible(approval.summary.subject)
            eprint(f"Approved. {tool} now counts as a read, for everyone.")
            eprint(
                f"To take that back: tidegate allowances revoke {correction.id}{options.repeated(config_file, data)}"
            )
            return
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


def _decision_commands(prompt: HoldPrompt, config_file: Path | None, data: Path | None) -> list[str]:
    where = options.repeated(config_file, data)
    lines = ["", "To decide:"]
    for choice in prompt.choices.values():
        verb, *flags = _COMMANDS[choice.id].split()
        command = " ".join(["tidegate", "approvals", verb, prompt.approval.id, *flags])
        lines += [f"  {choice.label}", f"    {command}{where}"]
    return [*lines, "To set other terms, see `tidegate approvals approve --help`."]


async def _table_rows(admin: AdminContext, held: list[Approval]) -> list[tuple[str, ...]]:
    approvals = ApprovalStore(admin.database, admin.secret)
    apps = await app_names(admin, {call.taint_key.client for call in held})
    rows: list[tuple[str, ...]] = [("ID", "USER", "APP", "CALL", "WHY", "STATE", "WHAT IT WOULD DO")]
    for call in held:
        try:
            shown = outline(call, await approvals.load_request(call))
            what = f"{shown.headline}: {shown.target}" if shown.target else shown.headline
        except UserError as error:
            what = str(error)
        who, why = (call.taint_key.person, apps[call.taint_key.client]), call.summary.reason
        rows.append((call.id, *who, call.summary.subject, _SHORT_REASONS.get(why, why), call.state, what))
    return rows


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
        "conversation": summary.conversation,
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
