"""`tidegate allowances`: lists and revokes allowances and trusted destinations."""

from typing import Annotated

import typer

from tidegate.admin.actions.approvals import find_allowance, revoke_allowance
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin, run_query
from tidegate.cli.terminal import format_time, show_json, show_table
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible
from tidegate.runtime.serving.logs import eprint
from tidegate.security.allowances import select_allowances

app = typer.Typer()


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List the allowances and trusted destinations that are in force."""
    allowances = run_query(options.storage(config_file, data), select_allowances)
    if as_json:
        return show_json(
            [
                {"id": one.id, "user": one.person, "terms": str(one.terms)}
                | {"granted_by": one.granted_by, "created_at": timestamp(one.created_at)}
                | {"expires_at": one.expires_at and timestamp(one.expires_at)}
                for one in allowances
            ]
        )
    rows = [
        (
            one.id,
            one.person,
            format_time(one.expires_at) if one.expires_at else "no end",
            escape_invisible(str(one.terms)),
        )
        for one in allowances
    ]
    return show_table([("ID", "USER", "UNTIL", "TERMS"), *rows]) if rows else eprint("There are no allowances.")


options.set_default_command(app, list_)


@app.command()
def revoke(
    allowance_id: Annotated[str, typer.Argument(metavar="ID")],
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
