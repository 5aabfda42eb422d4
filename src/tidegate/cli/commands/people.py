"""`tidegate people`: lists sign-ins, ends them, and forgets a person."""

from pathlib import Path
from typing import Annotated

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection
from typer import Argument, Option, Typer

from tidegate.admin.actions import people
from tidegate.admin.actions.context import AdminContext
from tidegate.auth.identity.grants import select_grants
from tidegate.auth.identity.known_users import did_you_mean, known_users
from tidegate.cli import options
from tidegate.cli.admin import run_admin, run_query
from tidegate.cli.terminal import show_json, show_table
from tidegate.config import Config
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize, printable
from tidegate.runtime.serving.logs import eprint
from tidegate.store.tables import oauth_clients

app = Typer(no_args_is_help=True)


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List who is signed in to which app."""

    async def load_grants(connection: AsyncConnection) -> list[dict[str, str]]:
        used = select(oauth_clients).where(oauth_clients.c.used_at.is_not(None))
        app_names = {row.id: row.name for row in await connection.execute(used)}
        return [
            {
                "user": grant.user_name,
                "client": grant.client,
                "name": app_names.get(grant.client, ""),
                "endpoint": grant.endpoint or "all",
                "since": timestamp(grant.created_at),
                "until": timestamp(grant.expires_at),
            }
            for grant in await select_grants(connection)
            if grant.is_live
        ]

    rows = run_query(options.storage(config_file, data), load_grants)
    if as_json:
        show_json(rows)
    else:
        heading = "USER", "CLIENT", "CALLS ITSELF", "ENDPOINT", "SINCE", "UNTIL"
        show_table([heading, *([*row.values()] for row in rows)])


@app.command("sign-out")
def sign_out(
    user: Annotated[str | None, Argument(help="Their name, in any case.")] = None,
    everybody: Annotated[bool, Option("--all", help="Everybody, from every app.")] = False,
    client: Annotated[str | None, Option(help="Only from the app with this id.")] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """End their tokens and browser sessions. They can sign in again."""
    if everybody == (user is not None) or (everybody and client):
        raise UserError("Name a user, or give --all alone.")

    async def run(admin: AdminContext) -> int:
        if user is not None:
            await _check_user(admin, config_file, user)
        return await people.sign_out(admin, user, client)

    eprint(f"Ended {pluralize(run_admin(options.storage(config_file, data), run), 'grant')}.")


@app.command()
def forget(
    user: Annotated[str, Argument(help="Their name, in any case.")],
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Free a name for someone else: end its tokens, stored keys and accounts."""

    async def run(admin: AdminContext) -> None:
        await _check_user(admin, config_file, user)
        await people.forget_person(admin, user)

    run_admin(options.storage(config_file, data), run)
    eprint(f"Forgot {user}. Keys under `auth.keys` are in the config.")


async def _check_user(admin: AdminContext, config_file: Path | None, user: str) -> None:
    """Refuse an invalid name, and warn of an unknown one: acting on a typo would look like a job done."""
    person = people.parse_person(user)
    known = await known_users(admin.database, options.try_load_config(config_file) or Config({}))
    if person not in known and not await people.is_deactivated(admin, person):
        eprint(printable(f"warning: no user `{person}` is known here.{did_you_mean(person, known)}"))
