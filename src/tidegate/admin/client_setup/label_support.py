"""Which AI apps' own config files cannot hold Tidegate's labels."""

import os
from pathlib import Path

from tidegate.admin.client_setup.registry import get_client_app
from tidegate.config.document import ConfigError
from tidegate.config.locations import user_config_path

_REWRITES_FILE_REASON = "writes this file anew by itself, and may drop keys that it does not know"
_UNSUPPORTED_CLIENTS = {
    "claude-desktop": _REWRITES_FILE_REASON,
    "claude-code": _REWRITES_FILE_REASON,
    "codex": _REWRITES_FILE_REASON,
    "goose": _REWRITES_FILE_REASON,
    "gemini": "rejects a file with keys that it does not know",
}


def check_can_hold_labels(path: Path) -> None:
    """Raise `ConfigError` if the file belongs to an app that would drop or reject the labels."""
    target = Path(os.path.realpath(path))
    folders = {path.absolute().parent.name, target.parent.name}
    for name, reason in _UNSUPPORTED_CLIENTS.items():
        client = get_client_app(name)
        is_user_file = target in (Path(os.path.realpath(location)) for location in client.candidate_paths())
        is_project_file = name == "gemini" and ".gemini" in folders and path.name == "settings.json"
        if is_user_file or is_project_file:
            remedy = f"Import its servers with `tidegate init --config {user_config_path()}`. "
            remedy += "Then serve that config instead, and run this command again with the same `--config`"
            raise ConfigError(path, None, f"{client.title} {reason}, so labels cannot go here", remedy)
