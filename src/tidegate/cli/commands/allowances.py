"""`tidegate allowances`: lists and revokes allowances and trusted destinations."""

from typing import Annotated

from typer import Argument, Typer

from tidegate.admin.actions.approvals import find_allowance, revoke_allowance
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin, run_query
from tidegate.cli.terminal import format_time, show_json, show_table
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible
from tidegate.runtime.serving.logs import eprint
from tidegate.security.allowances.store import Allowance, select_allowances

app = Typer()


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List the allowances and trusted destinations that are in force."""
    allowances = run_query(options.storage(config_file, data), select_allowances)
    if as_json:
        return show_json(list(map(_allowance_json, allowances)))
    rows = []
    for allowance in allowances:
        until = format_time(allowance.expires_at) if allowance.expires_at else "no end"
        rows.append((allowance.id, allowance.person, until, escape_invisible(str(allowance.terms))))
    return show_table([("ID", "USER", "UNTIL", "TERMS"), *rows]) if rows else eprint("There are no allowances.")


options.set_default_command(app, list_)


@app.command()
def revoke(
    allowance_id: Annotated[str, Argument(metavar="ID")],
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """End an allowance, or the trust in a destination."""

    async def run(admin: AdminContext) -> None:
        if (allowance := await find_allowance(admin, allowance_id)) is None:
            raise UserError("There is no such allowance. `tidegate allowances` lists them.")
        await revoke_allowance(admin, allowance)
        eprint(f"Revoked: {escape_invisible(str(allowance.terms))}")

    run_admin(options.storage(config_file, data), run)


def _allowance_json(allowance: Allowance) -> dict[str, object]:
    grant = {"user": allowance.person, "terms": str(allowance.terms), "granted_by": allowance.granted_by}
    expires_at = allowance.expires_at and timestamp(allowance.expires_at)
    return {"id": allowance.id, **grant, "created_at": timestamp(allowance.created_at), "expires_at": expires_at}
