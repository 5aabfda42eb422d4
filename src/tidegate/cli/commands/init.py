"""`tidegate init`: imports the servers of every client that it finds."""

import sys

from tidegate.admin.client_setup.client_files import ClientFiles, read_all_client_files
from tidegate.admin.client_setup.connect import ConnectOptions, ConnectPlan, plan_setup
from tidegate.admin.client_setup.importer.merge import ImportPlan
from tidegate.admin.client_setup.tracked_files import is_tracked
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.cli import client_changes, options
from tidegate.cli.terminal import confirm
from tidegate.config.editing.files import lock_folder
from tidegate.core.errors import UserError
from tidegate.core.text import printable
from tidegate.runtime.serving.logs import eprint


def init(
    only_tidegate_asks: options.OnlyTidegateAsks = None,
    edit: options.Edit = None,
    yes: options.Yes = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    gateway_paths = client_changes.resolve_home(config_file, data)
    upgrade_installation(gateway_paths)
    with lock_folder(gateway_paths.data):
        detected_clients = read_all_client_files()
        titles = ", ".join(client_files.client.title for client_files in detected_clients)
        eprint(f"Found {titles}." if titles else "Found no client's config.")
        chosen = client_changes.connect_options(yes, edit, only_tidegate_asks)
        import_plan, plans = plan_setup(gateway_paths, detected_clients, chosen)
        client_changes.show_import(import_plan, detected_clients)
        if import_plan.added and not import_plan.is_new_config and not confirm("Add these servers?", yes):
            return
        client_changes.write_import(import_plan)
        for client_files in detected_clients:
            if client_files.files:
                _offer_to_connect(client_files, plans[client_files.client.name], import_plan, chosen, yes)
    if import_plan.has_servers:
        eprint(printable(f"The config is {gateway_paths.config}. `tidegate labels` shows each tool's labels."))
    else:
        eprint(printable(f"Add servers to {gateway_paths.config}."))


def _offer_to_connect(
    client_files: ClientFiles, plan: ConnectPlan | UserError, import_plan: ImportPlan, chosen: ConnectOptions, yes: bool
) -> None:
    client = client_files.client
    advice = f"{client.title} is left as it is."
    try:
        if isinstance(plan, UserError):
            raise plan
        # A file that came with a repository does not show that this user has the app.
        has_only_others_files = all(file.project and is_tracked(file.path) for file in client_files.files)
        if has_only_others_files and not plan.setup.moved:
            advice = f"{client.title} is not connected, since its only files are ones that git tracks."
        elif plan.changes and not (yes or sys.stdin.isatty()):
            advice = f"To connect {client.title}, run `tidegate connect {client.name} --yes`."
        else:
            client_changes.show_changes(plan)
            if not plan.changes or confirm(f"Connect {client.title}?", yes):
                client_changes.apply_changes(plan, import_plan)
                return client_changes.offer_to_ask_alone(plan, chosen, yes)
    except UserError as error:
        advice = f"warning: {client.title} is not connected. {error}"
    return client_changes.show_not_connected(client_files, import_plan, advice)
