"""`tidegate accounts`: lists and removes the accounts that people have connected at servers."""

from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.people import disconnect_account, parse_person
from tidegate.auth.identity.vault import changed_accounts, select_accounts
from tidegate.cli import options
from tidegate.cli.admin import run_admin, run_query
from tidegate.cli.terminal import show_json, show_table
from tidegate.core.errors import UserError
from tidegate.core.principal import OWNER, person_of
from tidegate.core.text import pluralize
from tidegate.runtime.serving.logs import eprint

app = Typer(no_args_is_help=True)


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List who has connected which server."""
    accounts = run_query(options.storage(config_file, data), select_accounts)
    if as_json:
        show_json([{"user": account.person, "server": account.server} for account in accounts])
    else:
        show_table([("USER", "SERVER"), *accounts])


@app.command()
def disconnect(
    server: Annotated[str | None, Argument(help="Default with --all: every server.")] = None,
    user: Annotated[str, Option(help="Whose account.")] = OWNER,
    everyone: Annotated[bool, Option("--all", help="Everybody's, and the gateway's registration there.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Remove a stored credential. To revoke it at its server too, go there."""
    person = person_of(parse_person(user))

    async def remove_accounts(admin: AdminContext) -> int:
        versions = await admin.read(partial(changed_accounts, since=0))
        stored = [key for key, version in versions.items() if version]
        accounts = [key for key in stored if (server in (None, key.server) if everyone else key == (person, server))]
        if not accounts:
            raise UserError("There is no such account. `tidegate accounts list` shows them.")
        for account in accounts:
            await disconnect_account(admin, account)
        return sum(map(all, accounts))  # Entries with no person or no server are the gateway's own.

    removed = run_admin(options.storage(config_file, data), remove_accounts)
    eprint(f"Removed {pluralize(removed, 'account')}.")
