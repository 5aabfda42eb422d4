"""`tidegate connect`: moves one client's servers behind the gateway."""

from typing import Annotated

from typer import Argument, Exit, Option

from tidegate.admin.client_setup.client_files import read_client_files
from tidegate.admin.client_setup.connect import plan_setup
from tidegate.admin.client_setup.registry import CLIENT_NAMES, get_client_app
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.cli import client_changes, options
from tidegate.cli.terminal import confirm
from tidegate.config.editing.files import lock_folder
from tidegate.core.errors import UserError

ClientName = Annotated[str, Argument(metavar="CLIENT", help=f"One of {CLIENT_NAMES}.")]


def connect(
    name: ClientName,
    search: Annotated[
        bool | None,
        Option(
            "--search/--no-search", help="Keep the tools behind search_tools and call_tools, or list them all again."
        ),
    ] = None,
    only_tidegate_asks: options.OnlyTidegateAsks = None,
    edit: options.Edit = None,
    yes: options.Yes = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    client, gateway_paths = get_client_app(name), client_changes.resolve_home(config_file, data)
    upgrade_installation(gateway_paths)
    with lock_folder(gateway_paths.data):
        found, chosen = (
            [read_client_files(client)],
            client_changes.connect_options(yes, edit, only_tidegate_asks, search),
        )
        import_plan, plans = plan_setup(gateway_paths, found, chosen)
        if isinstance(plan := plans[client.name], UserError):
            raise plan
        client_changes.show_import(import_plan, found)
        client_changes.show_changes(plan)
        if (plan.changes or import_plan.changes_config) and not confirm(f"Connect {client.title}?", yes):
            raise Exit(1)
        client_changes.write_import(import_plan)
        client_changes.apply_changes(plan, import_plan)
        client_changes.offer_to_ask_alone(plan, chosen, yes)
