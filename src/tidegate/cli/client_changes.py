"""The steps that `init` and `connect` share: showing and making an import, and the edits to a client's files."""

import shlex
from pathlib import Path

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.client_setup import connect
from tidegate.admin.client_setup.client_files import ClientFiles
from tidegate.admin.client_setup.connect import FileChange
from tidegate.admin.client_setup.disconnect import connected_home
from tidegate.admin.client_setup.gateway_entry import command_line
from tidegate.admin.client_setup.importer.merge import ImportPlan
from tidegate.admin.client_setup.keys import find_active_key, issue_client_key, revoke_client_key
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.cli.admin import run_admin
from tidegate.cli.commands.control import ask_gateways
from tidegate.cli.terminal import show
from tidegate.config import data_directory
from tidegate.config.editing.files import check_writable
from tidegate.config.editing.servers import format_servers
from tidegate.config.locations import GatewayPaths, canonical_config_path, config_to_write
from tidegate.config.storage_location import find_storage
from tidegate.core.text import pluralize, printable, shorten
from tidegate.runtime.serving.logs import eprint


def resolve_home(config_file: Path | None, data: Path | None) -> GatewayPaths:
    """Choose the config and the data folder that clients will be pointed at. The config may not exist yet."""
    path = canonical_config_path(config_to_write(config_file))
    return GatewayPaths(path, data_directory(data, path).resolve())


def show_import(import_plan: ImportPlan, detected_clients: list[ClientFiles]) -> None:
    """Print what an import would add to the config, with warnings about what it leaves behind."""
    for error in (error for client_files in detected_clients for error in client_files.errors.values()):
        eprint(f"warning: {error} The file is left untouched.")
    for (_, keys), reason in import_plan.skipped.items():
        eprint(f"note: `{printable(shorten(keys[-1], 80))}` is left in place. {reason}")
    for client_files in detected_clients:
        if (earlier := connected_home(client_files)) and (names := import_plan.missing_from(earlier)):
            client = client_files.client
            problem = f"{client.title} will not reach {', '.join(names)}, which went into {earlier.config}."
            remedy = f"To bring its own along, run `tidegate disconnect {client.name}` and connect again."
            eprint(printable(f"warning: {problem} {remedy}"))
    for name in sorted(import_plan.unset_variables):
        eprint(f"warning: {name} is not set here. It will be empty unless a connected client has it.")
    if import_plan.changes_config:
        verb = "is made with" if import_plan.is_new_config else "gains"
        show(printable(f"{import_plan.gateway_paths.config} {verb} {pluralize(len(import_plan.added), 'server')}"))
        for line in filter(None, format_servers(import_plan.added)):
            show(f"  + {line}")
    if paths := import_plan.secret_files:
        show(printable(f"{paths[0].parent} gains {pluralize(len(paths), 'secret')}, for you alone"))


def write_import(import_plan: ImportPlan) -> None:
    """Write the import, and have a running gateway serve any new servers."""
    import_plan.write()
    if import_plan.added:
        for answer in ask_gateways(import_plan.gateway_paths.data, "reload"):
            if "error" in answer:
                eprint(f"warning: the running gateway did not reload. {answer['error']}")


def show_changes(client: ClientApp, changes: list[FileChange]) -> None:
    """Print the planned edits to a client's files. Fails if one of the files cannot be written."""
    for change in changes:
        check_writable(change.original.path)
        show(printable(f"{client.title}: {change.original.path}"))
        for keys, name in change.moved_servers.items():
            show(printable(f"  - {keys[-1]}" + f" (the gateway's {name})" * (name != keys[-1])))
        if entry := change.new_entry:
            if change.original.find((client.section, "tidegate")):
                show("  - tidegate (as it is now. Disconnecting puts it back)")
            show(printable(f"  + tidegate: {shlex.join(command_line(entry))}"))
        if change.is_in_project:
            eprint("note: that file is the project's. Keep this change out of its commits.")


def apply_changes(client: ClientApp, changes: list[FileChange], gateway_paths: GatewayPaths) -> None:
    """Give the client a key unless it has one that works, and then edit its files."""

    async def ensure_key(admin: AdminContext) -> bool:
        if await find_active_key(admin.database, store, client.name):
            return False
        await revoke_client_key(admin, store, client.name)  # In case only its file was lost.
        await issue_client_key(admin, store, client.name)
        return True

    store = SetupStore(gateway_paths.data)
    has_new_key = run_admin(find_storage(gateway_paths.data, gateway_paths.config), ensure_key)
    connect.register_home(gateway_paths)
    for change in changes:
        if backup := connect.apply_change(client, change, store):
            eprint(printable(f"Kept a backup: {backup}"))
    if changes or has_new_key:
        eprint(f"Connected {client.title}. Restart it. To undo: `tidegate disconnect {client.name}`")
    else:
        eprint(f"{client.title} is connected already.")
