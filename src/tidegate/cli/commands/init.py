"""`tidegate init`: imports the servers of every client that it finds."""

import sys

from tidegate.admin.client_setup.client_files import ClientFiles, read_all_client_files
from tidegate.admin.client_setup.connect import plan_connect
from tidegate.admin.client_setup.importer.merge import ImportPlan
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.cli import client_changes, options
from tidegate.cli.terminal import confirm
from tidegate.config import ConfigError
from tidegate.config.editing.files import lock_folder
from tidegate.core.text import printable
from tidegate.runtime.serving.logs import eprint


def init(yes: options.Yes = False, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    gateway_paths = client_changes.resolve_home(config_file, data)
    upgrade_installation(gateway_paths)
    with lock_folder(gateway_paths.data):
        import_plan = ImportPlan(gateway_paths, detected_clients := read_all_client_files())
        titles = ", ".join(client_files.client.title for client_files in detected_clients)
        eprint(f"Found {titles}." if titles else "Found no client's config.")
        client_changes.show_import(import_plan, detected_clients)
        if import_plan.added and not import_plan.is_new_config and not confirm("Add these servers?", yes):
            return
        client_changes.write_import(import_plan)
        for client_files in detected_clients:
            if client_files.files:
                _offer_to_connect(client_files, import_plan, yes)
    if import_plan.has_servers:
        eprint(printable(f"The config is {gateway_paths.config}. `tidegate labels` shows each tool's labels."))
    else:
        eprint(printable(f"Add servers to {gateway_paths.config}."))


def _offer_to_connect(client_files: ClientFiles, import_plan: ImportPlan, yes: bool) -> None:
    client = client_files.client
    try:
        changes = plan_connect(client_files, import_plan)
        if changes and not (yes or sys.stdin.isatty()):
            eprint(f"To connect {client.title}, run `tidegate connect {client.name} --yes`.")
            return
        client_changes.show_changes(client, changes)
        if not changes or confirm(f"Connect {client.title}?", yes):
            client_changes.apply_changes(client, changes, import_plan.gateway_paths)
    except ConfigError as error:
        eprint(f"warning: {client.title} is not connected. {error}")
