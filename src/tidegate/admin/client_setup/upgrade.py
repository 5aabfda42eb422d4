"""Brings an installation that the first release connected up to date, once, with no step by the user."""

import logging

from tidegate.config.editing import files
from tidegate.config.locations import GatewayPaths
from tidegate.core.errors import UserError

log = logging.getLogger(__name__)

_DONE_FILE = "upgraded"


def upgrade_installation(paths: GatewayPaths) -> None:
    """Run the upgrade, unless it has been run. A failure is only logged, and the next call tries again."""
    folder = paths.data / "clients"
    try:
        if (folder / _DONE_FILE).exists() or not (folder / "imports.json").exists():
            return
        # Imported late: this is the whole importer, and the gateway needs it at only one start.
        from tidegate.admin.client_setup.connect import refresh_rules
        from tidegate.admin.client_setup.importer.first_release import add_projects

        with files.lock_folder(folder):
            if not (folder / _DONE_FILE).exists():
                add_projects(paths)
                for client, problem in refresh_rules(paths, may_edit=True, only_first_release=True).items():
                    log.warning("The rules of %s were not carried over. %s", client.title, problem)
                files.write(folder / _DONE_FILE, b"")
    except Exception as error:  # The config still works as it is, so nothing here may stop the gateway.
        cause = error if isinstance(error, UserError) else type(error).__name__
        log.warning("%s was not upgraded, so a project's servers may be offered everywhere. %s", paths.config, cause)
