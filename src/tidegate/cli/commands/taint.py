"""`tidegate taint`: shows and clears what each user's apps have read."""

from typing import Annotated

from typer import Argument, Option, Typer

from tidegate.admin.actions.approvals import clear_taint
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.terminal import format_time, show_json, show_table
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case
from tidegate.core.text import escape_invisible
from tidegate.runtime.serving.logs import eprint
from tidegate.security.taint.store import Taint, TaintKey, select_taints

app = Typer()

User = Annotated[str | None, Argument(help="Only this user. Over stdio that is `local`.")]
UserOption = Annotated[str | None, Option("--user", help="The same as USER.")]
Client = Annotated[str | None, Option(help="Only through this key or client, by its id.")]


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
    taints = run_admin(storage, _matching_taints, user or user_option, client)
    if as_json:
        return show_json([_taint_json(key, taint) for key, taint in taints.items()])
    rows = [
        (*taint_key, escape_invisible(str(source)), ",".join(source.labels), format_time(source.time), source.call_id)
        for taint_key, taint in taints.items()
        for source in taint.sources.values()
    ]
    heading = ("USER", "CLIENT", "SOURCE", "READS", "SINCE", "CALL")
    return show_table([heading, *rows]) if rows else eprint("Nobody is tainted.")


options.set_default_command(app, show)


@app.command()
def clear(
    user: User = None,
    user_option: UserOption = None,
    client: Client = None,
    everybody: Annotated[bool, Option("--all", help="Every user's.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Clear it, once the conversations that read it are over."""

    async def clear_taints(admin: AdminContext) -> None:
        found = await _matching_taints(admin, user or user_option, client)
        users = sorted({taint_key.person for taint_key in found})
        if len(users) > 1 and not everybody:
            raise UserError(f"Name one of {', '.join(users[:20])}, or give --all.")
        for taint_key in found:
            await clear_taint(admin, taint_key)
            eprint(f"Cleared the taint of {taint_key.person} through {taint_key.client}.")
        if not found:
            eprint("There is no such taint. `tidegate taint` shows what there is.")

    run_admin(options.storage(config_file, data), clear_taints)


async def _matching_taints(admin: AdminContext, user: str | None, client: str | None) -> dict[TaintKey, Taint]:
    taints = await admin.read(select_taints)
    keys = [key for key in sorted(taints) if user is None or key.person == fold_case(user)]
    return {key: taints[key] for key in keys if taints[key].sources and client in (None, key.client)}


def _taint_json(key: TaintKey, taint: Taint) -> dict[str, object]:
    sources = [source.to_json() for source in taint.sources.values()]
    return {"user": key.person, "client": key.client, "reads": sorted(taint.labels), "sources": sources}
