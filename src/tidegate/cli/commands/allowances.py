"""`tidegate allowances`"""

from typing import Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.terminal import eprint, format_time, show_json, show_table
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible

app = typer.Typer(help="What was allowed or trusted along with an approval. Alone, lists it.")


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List the allowances and trusted destinations that are in force."""
    from tidegate.security.allowances import select_allowances

    async def print_allowances(admin: AdminContext) -> None:
        async with admin.database.read() as connection:
            given = await select_allowances(connection)
        if as_json:
            return show_json(
                [
                    {"id": one.id, "user": one.person, "terms": str(one.terms)}
                    | {"granted_by": one.granted_by, "created_at": timestamp(one.created_at)}
                    | {"expires_at": one.expires_at and timestamp(one.expires_at)}
                    for one in given
                ]
            )
        rows = [
            (
                one.id,
                one.person,
                format_time(one.expires_at) if one.expires_at else "no end",
                escape_invisible(str(one.terms)),
            )
            for one in given
        ]
        heading = ("ID", "USER", "UNTIL", "TERMS")
        return show_table([heading, *rows]) if rows else eprint("There are no allowances.")

    run_admin(options.storage(config_file, data), print_allowances)


options.set_default_command(app, list_)


@app.command()
def revoke(
    allowance_id: Annotated[str, typer.Argument(metavar="ID")],
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """End an allowance, or the trust in a destination."""
    from tidegate.security.allowances import select_allowances
    from tidegate.security.approvals import decisions

    async def revoke_allowance(admin: AdminContext) -> None:
        async with admin.database.read() as connection:
            given = {one.id: one for one in await select_allowances(connection)}
        if allowance_id not in given:
            raise UserError("There is no such allowance. `tidegate allowances` lists them.")
        await decisions.revoke(admin.database, given[allowance_id], admin.record)
        eprint(f"Revoked: {escape_invisible(str(given[allowance_id].terms))}")

    run_admin(options.storage(config_file, data), revoke_allowance)
