"""`tidegate keys`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin, running_gateway_statuses
from tidegate.cli import options
from tidegate.cli.terminal import eprint, show, show_json, show_table
from tidegate.core.errors import UserError
from tidegate.core.principal import OWNER
from tidegate.core.text import pluralize
from tidegate.runtime.serving import signals

if TYPE_CHECKING:
    from tidegate.auth.identity.api_keys import KeyRecord

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke bearer keys; rotate the gateway's own.")


@app.command()
def create(
    user_argument: Annotated[
        str | None, typer.Argument(metavar="[USER]", help="Whose key it is. Default: owner.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The same as USER.")] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="NAME", help="A group of that user. May be repeated.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What the key is for.")] = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Make a key, and print it this once."""
    from tidegate.auth.identity.api_keys import create_key
    from tidegate.auth.identity.directory import Directory

    if user and user_argument:
        raise UserError("Name the user once: as USER, or with --user.")
    owner = next((given for given in (user, user_argument) if given is not None), OWNER)

    async def make_key(admin: AdminContext) -> tuple["KeyRecord", str]:
        async with admin.database.read() as connection:
            await (directory := Directory()).load_changes(connection, -1)
        if directory.is_deactivated(owner):
            eprint(f"warning: the directory has deactivated or removed {owner}.")
        key, secret = await create_key(admin.database, owner, groups or (), name)
        await admin.record("keys.create", id=key.id, of=key.user, groups=sorted(key.groups))
        return key, secret

    key, secret = run_admin(options.storage(config_file, data), make_key)
    if as_json:
        show_json(_key_json(key) | {"key": secret})
    else:
        show(secret)
    eprint(f"Made {key.id} for {key.user}. Send it as `Authorization: Bearer KEY`.")


@app.command("list")
def list_(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """List the stored keys. Those under auth.keys are in the config."""
    from tidegate.auth.identity.api_keys import list_keys

    keys = run_admin(options.storage(config_file, data), lambda admin: list_keys(admin.database))
    if as_json:
        show_json([_key_json(key) for key in keys])
    else:
        show_table([("ID", "USER", "NAME", "GROUPS", "CREATED", "STATE"), *map(_table_row, keys)])


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="The key's id or name.")],
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Revoke a key. A running gateway ends its calls and streams within a second."""
    from tidegate.auth.identity.api_keys import revoke_key

    async def revoke_and_record(admin: AdminContext) -> "KeyRecord":
        revoked = await revoke_key(admin.database, key)
        await admin.record("keys.revoke", id=revoked.id, of=revoked.user)
        return revoked

    revoked = run_admin(options.storage(config_file, data), revoke_and_record)
    eprint(f"Revoked {revoked.id} of {revoked.user}.")


@app.command()
def rotate(
    now: Annotated[bool, typer.Option("--now", help="End the old key's tokens at once.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Replace the key that signs access tokens, and the one that encrypts people's accounts."""
    from tidegate.auth.identity.token_cache import ACCESS_TOKEN_TTL_SECONDS, SIGNING_KEY_PURPOSE
    from tidegate.auth.identity.vault import Vault
    from tidegate.security.audit.checkpoints import CheckpointSigner, read_head
    from tidegate.store.wrapped_keys import WrappedKeys

    async def rotate_keys(admin: AdminContext) -> int:
        async with admin.database.write() as connection:
            entries = await Vault(admin.database, admin.secret).rotate(connection)
            await WrappedKeys(admin.secret, SIGNING_KEY_PURPOSE).rotate(
                connection, 0 if now else ACCESS_TOKEN_TTL_SECONDS
            )
        await admin.record("keys.rotate", at_once=now, entries=entries)
        if former := admin.secret.previous:
            eprint(f"To verify the audit's earlier records, keep: --key {CheckpointSigner(former).public_key}")
            if head and head.key not in CheckpointSigner(admin.secret).trusted_keys:
                eprint(
                    "warning: TIDEGATE_OLD_SECRET did not sign the audit's latest records, so that "
                    "key will not verify them. Run this again with the right one."
                )
        return entries

    signals.run_async(running_gateway_statuses(storage := options.storage(config_file, data)))
    head = None if storage.postgres else read_head(storage.folder)
    entries = run_admin(storage, rotate_keys, changes_secret=True)
    eprint(f"Made new keys, and encrypted {pluralize(entries, 'credential')} again.")


def _key_json(key: "KeyRecord") -> dict[str, object]:
    return {
        "id": key.id,
        "user": key.user,
        "name": key.name,
        "groups": sorted(key.groups),
        "created_at": key.created_at,
        "revoked_at": key.revoked_at,
    }


def _table_row(key: "KeyRecord") -> tuple[str, ...]:
    created, state = f"{key.created_at:%Y-%m-%d %H:%M}", "revoked" if key.revoked_at else "active"
    return key.id, key.user, key.name or "", ",".join(sorted(key.groups)), created, state
