"""`tidegate accounts`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.commands.people import parse_person
from tidegate.cli.terminal import eprint, show_json, show_table
from tidegate.core.errors import UserError
from tidegate.core.principal import OWNER, person_of
from tidegate.core.text import pluralize

if TYPE_CHECKING:
    from tidegate.auth.identity.vault import AccountKey

app = typer.Typer(no_args_is_help=True, help="List and remove people's accounts at servers.")


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List who has connected which server."""
    from tidegate.auth.identity.vault import select_accounts

    async def load_accounts(admin: AdminContext) -> list["AccountKey"]:
        async with admin.database.read() as connection:
            return await select_accounts(connection)

    accounts = run_admin(options.storage(config_file, data), load_accounts)
    if as_json:
        show_json([{"user": one.person, "server": one.server} for one in accounts])
    else:
        show_table([("USER", "SERVER"), *accounts])


@app.command()
def disconnect(
    server: Annotated[str | None, typer.Argument(help="Default with --all: every server.")] = None,
    user: Annotated[str, typer.Option(help="Whose account.")] = OWNER,
    everyone: Annotated[bool, typer.Option("--all", help="Everybody's, and the gateway's registration there.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Remove a stored credential. To revoke it at its server too, go there."""
    from tidegate.auth.identity.vault import Vault

    person = person_of(parse_person(user))

    async def remove_accounts(admin: AdminContext) -> int:
        drawers = [
            one
            for one in await _stored_account_keys(admin)
            if (server in (None, one.server) if everyone else one == (person, server))
        ]
        if not drawers:
            raise UserError("There is no such account. `tidegate accounts list` shows them.")
        vault = Vault(admin.database, admin.secret)
        for account_key in drawers:
            if not account_key.person and "issuer" in (await vault.get(account_key) or {}):
                continue  # It says where the config's secret may go.
            await vault.put(account_key, None)
            await admin.record("account.disconnect", of=account_key.person, server=account_key.server)
        return sum(map(all, drawers))

    removed = run_admin(options.storage(config_file, data), remove_accounts)
    eprint(f"Removed {pluralize(removed, 'account')}.")


async def _stored_account_keys(admin: AdminContext) -> list["AccountKey"]:
    from tidegate.auth.identity.vault import changed_accounts

    async with admin.database.read() as connection:
        return [one for one, version in (await changed_accounts(connection, 0)).items() if version]
