"""When two entries are the same server."""

import json
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from tidegate.admin.client_setup.importer.translate import ServerSettings
from tidegate.config.document import ConfigError
from tidegate.config.formats import read_text


class ServerFingerprint(NamedTuple):
    digest: str
    """A digest, since secrets count: two accounts of one service are two servers."""
    cwd: str | None

    def matches(self, other: "ServerFingerprint") -> bool:
        """One that names no folder runs in any."""
        folders = {self.cwd, other.cwd} - {None}
        return self.digest == other.digest and len(folders) < 2


def fingerprint_server(settings: ServerSettings) -> ServerFingerprint:
    launch = {key: settings.get(key) for key in ("command", "args", "env", "env_file")}
    # Whether a variable is merely passed on can depend on the shell that ran the import.
    env = (launch["env"] or {}).items()
    forwarded = {name for name, value in env if value in (f"${{{name}}}", f"${{{name}:-}}")}
    referenced = {name for name in forwarded if any(name in word for word in launch["args"] or ())}
    launch["env"] = {name: value for name, value in env if name not in referenced} or None
    launch["url"] = settings.get("url", "").rstrip("/")
    launch["headers"] = {name.lower(): value for name, value in settings.get("headers", {}).items()}
    if Path(settings.get("command", "")).name == "npx":
        launch["args"] = [word for word in launch["args"] or () if word not in ("-y", "--yes")]
    text = json.dumps(_inline_file_references(launch), sort_keys=True)
    return ServerFingerprint(sha256(text.encode()).hexdigest(), settings.get("cwd"))


def _inline_file_references(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _inline_file_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inline_file_references, value))
    return value and re.sub(r"\$\{file:([^}]*)\}", _read_referenced_file, value).replace(":-}", "}")


def _read_referenced_file(reference: re.Match[str]) -> str:
    with suppress(OSError, ConfigError):
        return read_text(Path(reference[1])).rstrip("\n")
    return reference[0]
