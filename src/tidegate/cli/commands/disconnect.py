"""`tidegate disconnect`: undoes `connect` for one client."""

from pathlib import Path

import typer

from tidegate.admin.client_setup.client_files import ClientFiles, read_client_files
from tidegate.admin.client_setup.disconnect import RevertPlan, apply_revert, connected_home, plan_disconnect
from tidegate.admin.client_setup.keys import revoke_client_key
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import CLIENTS, ClientApp, get_client_app
from tidegate.cli import client_changes, options
from tidegate.cli.admin import run_admin
from tidegate.cli.commands.connect import ClientName
from tidegate.cli.commands.control import ask_gateways
from tidegate.cli.terminal import confirm, show
from tidegate.config import data_directory
from tidegate.config.editing import files
from tidegate.config.storage_location import find_storage
from tidegate.core.text import printable
from tidegate.runtime.serving.logs import eprint


def disconnect(
    name: ClientName, yes: options.Yes = False, config_file: options.ConfigFile = None, data: options.Data = None
) -> None:
    client = get_client_app(name)
    done: list[Path] = []
    # An entry that is put back may lead to the gateway that the client was connected to before.
    while (gateway_paths := connected_home(client_files := read_client_files(client))) or not done:
        # Prefer the data folder that the client's entry names, which is where its records are.
        if gateway_paths and gateway_paths.data.is_dir():
            folder = data_directory(gateway_paths.data, None)
        else:
            folder = client_changes.resolve_home(config_file, data).data
        config = gateway_paths.config if gateway_paths else config_file
        if folder in done or not _disconnect_from(folder, config, client_files, yes):
            break
        done.append(folder)
    if done:
        eprint(f"Disconnected {client.title}, and revoked its key. Restart it.")
    else:
        eprint(f"{client.title} is not connected.")


def _disconnect_from(folder: Path, config: Path | None, client_files: ClientFiles, yes: bool) -> bool:
    """Undo the connection that one data folder has recorded. Returns False if there was nothing to undo."""
    client = client_files.client
    with files.lock_folder(folder):
        reverts = plan_disconnect(client_files, store := SetupStore(folder))
        if not reverts and not store.load_setup(client.name):
            if client_files.errors:
                raise next(iter(client_files.errors.values()))
            return False
        for revert in reverts:
            files.check_writable(revert.path)
            _show_revert_plan(client, revert)
        if not confirm(f"Disconnect {client.title}?", yes):
            raise typer.Exit(1)
        # Planned again, since a running client may have saved its settings meanwhile.
        for revert in plan_disconnect(client_files, store):
            eprint(printable(f"Kept a backup: {apply_revert(revert, store)}"))
        run_admin(find_storage(folder, config), revoke_client_key, store, client.name)
        store.delete(client.name)
        if not any(store.load_setup(other.name) for other in CLIENTS):
            ask_gateways(folder, "release")
    return True


def _show_revert_plan(client: ClientApp, revert: RevertPlan) -> None:
    show(printable(f"{client.title}: {revert.path}"))
    if revert.had_entry:
        show("  - tidegate")
    for keys in dict.fromkeys(revert.restored):
        show(printable(f"  + {keys[-1]}"))
    for addition in revert.taken_back:
        if addition.keys[1:2] != ("tidegate",):
            show(printable(f"  - {client_changes.describe(addition)}"))
    for note in revert.notes:
        eprint(printable(f"note: {note}"))
