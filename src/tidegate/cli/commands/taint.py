"""`tidegate taint`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.terminal import eprint, format_time, show_json, show_table
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case
from tidegate.core.text import escape_invisible

if TYPE_CHECKING:
    from tidegate.security.taint.store import Taint, TaintKey

app = typer.Typer(help="What each user's each app has read. Alone, shows it.")

User = Annotated[str | None, typer.Argument(help="Only this user. Over stdio that is `local`.")]
UserOption = Annotated[str | None, typer.Option("--user", help="The same as USER.")]
Client = Annotated[str | None, typer.Option(help="Only through this key or client, by its id.")]


@app.command("list", hidden=True)
@app.command()
def show(
    user: User = None,
    user_option: UserOption = None,
    client: Client = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show where taint came from. `tidegate audit` has the calls."""
    storage = options.storage(config_file, data)
    taints = run_admin(storage, lambda admin: _matching_taints(admin, user or user_option, client))
    if as_json:
        return show_json(
            [
                {"user": taint_key.person, "client": taint_key.client, "reads": sorted(taint.labels)}
                | {"sources": [mark.to_json() for mark in taint.sources.values()]}
                for taint_key, taint in taints.items()
            ]
        )
    rows = [
        (*taint_key, escape_invisible(str(mark)), ",".join(mark.labels), format_time(mark.time), mark.call_id)
        for taint_key, taint in taints.items()
        for mark in taint.sources.values()
    ]
    heading = ("USER", "CLIENT", "SOURCE", "READS", "SINCE", "CALL")
    return show_table([heading, *rows]) if rows else eprint("Nobody is tainted.")


options.set_default_command(app, show)


@app.command()
def clear(
    user: User = None,
    user_option: UserOption = None,
    client: Client = None,
    everybody: Annotated[bool, typer.Option("--all", help="Every user's.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Clear it, once the conversations that read it are over."""
    from tidegate.security.approvals import decisions

    async def clear_taints(admin: AdminContext) -> None:
        found = await _matching_taints(admin, user or user_option, client)
        users = sorted({taint_key.person for taint_key in found})
        if len(users) > 1 and not everybody:
            raise UserError(f"Name one of {', '.join(users[:20])}, or give --all.")
        for taint_key in found:
            await decisions.clear(admin.database, taint_key, admin.record)
            eprint(f"Cleared the taint of {taint_key.person} through {taint_key.client}.")
        if not found:
            eprint("There is no such taint. `tidegate taint` shows what there is.")

    run_admin(options.storage(config_file, data), clear_taints)


async def _matching_taints(admin: AdminContext, user: str | None, client: str | None) -> dict["TaintKey", "Taint"]:
    from tidegate.security.taint.store import select_taints

    async with admin.database.read() as connection:
        taints = await select_taints(connection)
    return {
        taint_key: taints[taint_key]
        for taint_key in sorted(taints)
        if taints[taint_key].sources
        and (user is None or taint_key.person == fold_case(user))
        and client in (None, taint_key.client)
    }
