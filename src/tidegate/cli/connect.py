"""`tidegate connect`"""

from typing import Annotated

import typer

from tidegate.cli import importing, options
from tidegate.cli.consent import Yes, confirm
from tidegate.clients.roster import CLIENT_NAMES, get_client_app

ClientName = Annotated[str, typer.Argument(metavar="CLIENT", help=f"One of {CLIENT_NAMES}.")]


def connect(
    name: ClientName,
    yes: Yes = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Move a client's servers behind the gateway, and point the client at it."""
    from tidegate.clients.connecting import plan_connect
    from tidegate.clients.files import lock_folder
    from tidegate.clients.importing.merging import ImportPlan
    from tidegate.clients.survey import read_client_files

    client, gateway_paths = get_client_app(name), importing.resolve_home(config_file, data)
    with lock_folder(gateway_paths.data):
        import_plan = ImportPlan(gateway_paths, [client_files := read_client_files(client)])
        changes = plan_connect(client_files, import_plan)
        importing.show_import(import_plan, [client_files])
        importing.show_changes(client, changes)
        if (changes or import_plan.changes_config) and not confirm(f"Connect {client.title}?", yes):
            raise typer.Exit(1)
        importing.write_import(import_plan)
        importing.apply_changes(client, changes, gateway_paths)
