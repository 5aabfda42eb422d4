"""Finds the projects that the current folder is in, and tells when an app's files there have changed."""

import os
from contextlib import suppress
from pathlib import Path

from tidegate.admin.client_setup.registry import ClientApp


def repository_root(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None)  # noqa: PTH110


def current_projects() -> list[Path]:
    """Return the current folder, after those above it in its repository, whose files hold here too."""
    here = Path.cwd()
    root = repository_root(here)
    # A repository of dotfiles does not make the home folder a project.
    above = [folder for folder in here.parents if root and folder.is_relative_to(root)]
    return [*(reversed(above) if root and not Path.home().is_relative_to(root) else ()), here]


def project_stamps(client: ClientApp) -> dict[str, str]:
    """Return, for each of the current projects, a text that changes when the app's files there do.

    It is empty for a project that has none.
    """
    stamps = {}
    with suppress(OSError):  # The current folder is gone.
        for project in (one for one in current_projects() if not Path.home().is_relative_to(one)):
            stamps[str(project)] = ""
            for name in *client.project_files, *client.project_rule_files:
                with suppress(OSError):
                    status = (project / name).stat()
                    stamps[str(project)] += f"{name}:{status.st_mtime_ns}:{status.st_size};"
    return stamps
