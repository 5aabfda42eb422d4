"""`tidegate connect`: moves one client's servers behind the gateway."""

from typing import Annotated

from typer import Argument, Exit

from tidegate.admin.client_setup.client_files import read_client_files
from tidegate.admin.client_setup.connect import plan_connect
from tidegate.admin.client_setup.importer.merge import ImportPlan
from tidegate.admin.client_setup.registry import CLIENT_NAMES, get_client_app
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.cli import client_changes, options
from tidegate.cli.terminal import confirm
from tidegate.config.editing.files import lock_folder

ClientName = Annotated[str, Argument(metavar="CLIENT", help=f"One of {CLIENT_NAMES}.")]


def connect(
    name: ClientName, yes: options.Yes = False, config_file: options.ConfigFile = None, data: options.Data = None
) -> None:
    client, gateway_paths = get_client_app(name), client_changes.resolve_home(config_file, data)
    upgrade_installation(gateway_paths)
    with lock_folder(gateway_paths.data):
        import_plan = ImportPlan(gateway_paths, [client_files := read_client_files(client)])
        changes = plan_connect(client_files, import_plan)
        client_changes.show_import(import_plan, [client_files])
        client_changes.show_changes(client, changes)
        if (changes or import_plan.changes_config) and not confirm(f"Connect {client.title}?", yes):
            raise Exit(1)
        client_changes.write_import(import_plan)
        client_changes.apply_changes(client, changes, gateway_paths)
