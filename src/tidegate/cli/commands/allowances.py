"""`tidegate allowances`: lists and revokes allowances and trusted destinations."""

from typing import Annotated

from typer import Argument, Typer

from tidegate.admin.actions.approvals import find_allowance, revoke_allowance
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.holds.prompt import app_names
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

    async def print_allowances(admin: AdminContext) -> None:
        allowances = await admin.read(select_allowances)
        if as_json:
            return show_json(list(map(_allowance_json, allowances)))
        apps = await app_names(admin, {one.terms.client for one in allowances if one.terms.client})
        rows = [("ID", "USER", "APP", "UNTIL", "TERMS")]
        for one in allowances:
            app_name = apps[one.terms.client] if one.terms.client else "any"
            until = format_time(one.expires_at) if one.expires_at else "no end"
            rows.append((one.id, one.person, app_name, until, escape_invisible(str(one.terms))))
        return show_table(rows) if allowances else eprint("There are no allowances.")

    run_admin(options.storage(config_file, data), print_allowances)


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
    whose = {"user": allowance.person, "client": allowance.terms.client}
    grant = {**whose, "terms": str(allowance.terms), "granted_by": allowance.granted_by}
    expires_at = allowance.expires_at and timestamp(allowance.expires_at)
    return {"id": allowance.id, **grant, "created_at": timestamp(allowance.created_at), "expires_at": expires_at}
