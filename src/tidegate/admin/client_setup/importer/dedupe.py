"""Detects that two entries launch the same server."""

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
    """What identifies a server: how it is launched or reached, and in which folder."""

    digest: str
    """A hash, since it covers secrets too: two accounts of one service are two servers."""
    cwd: str | None

    def matches(self, other: "ServerFingerprint") -> bool:
        """Whether both are the same server. A server with no `cwd` matches one with any."""
        folders = {self.cwd, other.cwd} - {None}
        return self.digest == other.digest and len(folders) < 2


def fingerprint_server(settings: ServerSettings) -> ServerFingerprint:
    """Fingerprint a server's settings, ignoring differences of spelling such as `npx -y` or a trailing slash."""
    launch = {key: settings.get(key) for key in ("command", "args", "env", "env_file")}
    # Ignore a variable that is only passed on to the arguments: whether it is listed depends on the importing shell.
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
    """Replace each `${file:…}` with the file's content, so that an extracted secret still matches its original."""
    if isinstance(value, dict):
        return {key: _inline_file_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inline_file_references, value))
    return value and re.sub(r"\$\{file:([^}]*)\}", _read_referenced_file, value).replace(":-}", "}")


def _read_referenced_file(reference: re.Match[str]) -> str:
    with suppress(OSError, ConfigError):
        return read_text(Path(reference[1])).rstrip("\n")
    return reference[0]
