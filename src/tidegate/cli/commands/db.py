"""`tidegate db`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.terminal import eprint, show_json, show_table
from tidegate.config import find_config
from tidegate.config.storage_location import SQLITE_FILE, StorageLocation, write_pointer_file
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.control import os_user
from tidegate.runtime.serving.control_socket import is_running

if TYPE_CHECKING:
    from tidegate.store.secret import Secret

app = typer.Typer(no_args_is_help=True, help="Migrate, back up, restore or move the database.")

Backup = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]


@app.command()
def status(as_json: options.Json = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Show which database is in use, and on PostgreSQL its replicas."""
    info = signals.run_async(
        _database_status(_require_database(options.storage(config_file, data)), run_migrations=False)
    )
    if as_json:
        show_json(info)
    else:
        replicas = [("replica", url) for url in info.pop("replicas")]
        show_table([*((name, str(value)) for name, value in info.items()), *replicas])


@app.command()
def migrate(config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Create the tables, or bring them up to date. A gateway also does that as it starts."""
    info = signals.run_async(_database_status(options.storage(config_file, data), run_migrations=True))
    eprint(f"{info['database']} is up to date, at revision {info['revision']}.")


@app.command()
def backup(file: Backup, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Write the whole database, as it is at one moment, to a file. Gateways can go on."""
    from tidegate.admin.actions.transfer import export_state
    from tidegate.security.audit.writer import admin_entry
    from tidegate.store.backup_file import write_backup
    from tidegate.store.database import ConnectionMode

    async def write_dump(admin: AdminContext) -> None:
        async with admin.database.connect(ConnectionMode.SNAPSHOT) as connection:
            await connection.run_sync(lambda source: write_backup(file, export_state(source, storage, admin.secret)))
        # Not awaited: a database that cannot be written is the one most in need of a backup.
        admin.audit_maintenance.audit_writer.write_later(admin_entry("db.backup", os_user()))

    signals.run_async(_check_ready_for_backup(storage := _require_database(options.storage(config_file, data))))
    run_admin(storage, write_dump)
    eprint(f"Wrote {file}. Restoring it needs the gateway's secret, which is not in it.")


@app.command()
def restore(
    file: Backup,
    new_secret: Annotated[
        bool, typer.Option("--new-secret", help="The secret is lost: do without what it sealed.")
    ] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Fill an empty database from a backup of either kind of database."""
    from tidegate.store.backup_file import read_backup
    from tidegate.store.secret import load_secret

    storage = options.storage(config_file, data)
    with read_backup(file) as values:
        rows = signals.run_async(_restore_rows(storage, load_secret(storage), values, is_forced=new_secret))
    run_admin(storage, lambda admin: admin.record("db.restore", rows=rows))
    eprint(f"Restored {pluralize(rows, 'row')}.")


@app.command()
def move(config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Copy the data folder's SQLite, whole, to the empty PostgreSQL that the config names."""
    from tempfile import TemporaryDirectory

    from tidegate.admin.actions.transfer import export_state
    from tidegate.store.backends import open_database
    from tidegate.store.backup_file import read_backup, write_backup
    from tidegate.store.database import ConnectionMode
    from tidegate.store.secret import load_secret

    config = find_config(config_file)
    target = options.storage(config, data)
    if not target.postgres:
        raise UserError(f"{config} has no `database`. Add the PostgreSQL to move to.")
    source, secret = _require_database(StorageLocation(target.folder)), load_secret(target)
    if is_running(source.folder):
        raise UserError("A gateway is using this data folder. Run `tidegate stop` first.")

    async def write_dump(file: Path) -> None:
        async with open_database(source) as database, database.connect(ConnectionMode.SNAPSHOT) as connection:
            await connection.run_sync(lambda it: write_backup(file, export_state(it, source, secret)))

    with TemporaryDirectory(dir=source.folder) as folder:
        signals.run_async(write_dump(file := Path(folder, "backup")))
        with read_backup(file) as values:
            rows = signals.run_async(_restore_rows(target, secret, values, is_forced=False))
    write_pointer_file(target, config)
    run_admin(target, lambda admin: admin.record("db.move", rows=rows))
    eprint(f"Moved {pluralize(rows, 'row')} to {target.postgres.url}.")
    eprint(f"{source.folder / SQLITE_FILE} is no longer used, and can be removed.")


def _require_database(storage: StorageLocation) -> StorageLocation:
    if not (storage.postgres or (storage.folder / SQLITE_FILE).exists()):
        raise UserError(f"There is no database in {storage.folder}. Name the gateway's --data.")
    return storage


async def _check_ready_for_backup(storage: StorageLocation) -> None:
    """Refuses what a backup would change: by migrating it, or by giving it its first record."""
    from tidegate.store.backends import open_database, read_revision
    from tidegate.store.dump import non_empty_tables
    from tidegate.store.errors import schema_too_new_error
    from tidegate.store.revision import REVISION, is_newer

    async with open_database(storage, migrate=False) as database:
        if is_newer(revision := await read_revision(database)):
            raise schema_too_new_error(database.name)
        if revision not in (None, REVISION):
            raise UserError(
                f"An earlier version of Tidegate wrote {database.name}. "
                "Back it up with that version, or run `tidegate db migrate` first."
            )
        async with database.read() as connection:
            filled = await connection.run_sync(non_empty_tables) if revision else []
    if not filled:
        raise UserError(f"{database.name} is empty, so no backup was made. Name the gateway's --config and --data.")


async def _database_status(storage: StorageLocation, *, run_migrations: bool) -> Object:
    from tidegate.store.backends import open_database, read_revision
    from tidegate.store.revision import REVISION

    async with open_database(storage, migrate=run_migrations) as database:
        revision = await read_revision(database)
        replicas = await database.change_signal.other_gateways() if revision == REVISION else []
    revisions = {"revision": revision, "needed": REVISION}
    return {"database": database.name} | revisions | {"replicas": list(filter(None, replicas))}


async def _restore_rows(storage: StorageLocation, secret: "Secret", values: Iterator[Any], *, is_forced: bool) -> int:
    from tidegate.admin.actions.transfer import import_state
    from tidegate.store.backends import open_database
    from tidegate.store.database import ConnectionMode

    async with open_database(storage) as database, database.connect(ConnectionMode.LONG_WRITE) as connection:
        return await connection.run_sync(import_state, storage, secret, values, is_forced=is_forced)
