"""`tidegate people`"""

from pathlib import Path
from typing import Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.terminal import eprint, show_json, show_table
from tidegate.config import Config
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case, is_valid_name
from tidegate.core.text import pluralize, printable

app = typer.Typer(no_args_is_help=True, help="See and end what people have granted to apps.")

User = Annotated[str, typer.Argument(help="Their name, in any case.")]


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List who is signed in to which app."""
    from sqlalchemy import select

    from tidegate.auth.identity.grants import select_grants
    from tidegate.store.tables import oauth_clients

    async def load_grants(admin: AdminContext) -> list[dict[str, str]]:
        async with admin.database.read() as connection:
            grants = await select_grants(connection)
            used = select(oauth_clients).where(oauth_clients.c.used_at.is_not(None))
            called = {row.id: row.name for row in await connection.execute(used)}
        return [
            {
                "user": grant.user_name,
                "client": grant.client,
                "name": called.get(grant.client, ""),
                "endpoint": grant.endpoint or "all",
                "since": timestamp(grant.created_at),
                "until": timestamp(grant.expires_at),
            }
            for grant in grants
            if grant.is_live
        ]

    rows = run_admin(options.storage(config_file, data), load_grants)
    if as_json:
        show_json(rows)
    else:
        show_table(
            [("USER", "CLIENT", "CALLS ITSELF", "ENDPOINT", "SINCE", "UNTIL"), *([*row.values()] for row in rows)]
        )


@app.command("sign-out")
def sign_out(
    user: Annotated[str | None, typer.Argument(help="Their name, in any case.")] = None,
    everybody: Annotated[bool, typer.Option("--all", help="Everybody, from every app.")] = False,
    client: Annotated[str | None, typer.Option(help="Only from the app with this id.")] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """End their tokens and browser sessions. They can sign in again."""
    from tidegate.auth.identity import people

    if everybody == (user is not None) or (everybody and client):
        raise UserError("Name a user, or give --all alone.")

    async def end_grants(admin: AdminContext) -> int:
        if user is not None:
            await _warn_if_unknown(admin, config_file, parse_person(user))
        async with admin.database.write() as connection:
            if user is None:
                ended = await people.sign_out_all(connection)
            else:
                ended = await people.sign_out(connection, parse_person(user), client)
        await admin.record("people.sign_out", of=user or "*", app=client, grants=ended)
        return ended

    eprint(f"Ended {pluralize(run_admin(options.storage(config_file, data), end_grants), 'grant')}.")


@app.command()
def forget(user: User, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Free a name for someone else: end its tokens, stored keys and accounts."""
    from tidegate.auth.identity import directory, people

    async def forget_person(admin: AdminContext) -> None:
        await _warn_if_unknown(admin, config_file, parse_person(user))
        async with admin.database.write() as connection:
            await people.forget(connection, parse_person(user))
            await directory.release_name(connection, parse_person(user))
        await admin.record("people.forget", of=user)

    run_admin(options.storage(config_file, data), forget_person)
    eprint(f"Forgot {user}. Keys under `auth.keys` are in the config.")


async def _warn_if_unknown(admin: AdminContext, config_file: Path | None, person: str) -> None:
    """A mistyped name would look like a job done."""
    from tidegate.auth.identity.directory import Directory
    from tidegate.auth.identity.known_users import did_you_mean, known_users

    known = await known_users(admin.database, options.try_load_config(config_file) or Config({}))
    async with admin.database.read() as connection:
        await (directory := Directory()).load_changes(connection, -1)
    if person not in known and not directory.is_deactivated(person):
        eprint(printable(f"warning: no user `{person}` is known here.{did_you_mean(person, known)}"))


def parse_person(user: str) -> str:
    if not is_valid_name(user):
        raise UserError("That is no user's name.")
    return fold_case(user)
