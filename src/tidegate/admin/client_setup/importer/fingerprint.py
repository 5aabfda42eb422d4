"""Tells whether two entries are the same server, however they are spelled, and records what each import came from."""

import json
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from tidegate.admin.client_setup.importer.translate import ServerSettings
from tidegate.config.document import ConfigError
from tidegate.config.formats import read_text

_LAUNCH_KEYS = "command", "args", "env", "env_file"


class ImportSource(NamedTuple):
    """The entry that a server was imported from. It identifies the server even after the user has edited that."""

    client: str
    name: str
    project: str
    """Empty for a user-wide entry."""
    launch: str
    """The entry's `launch_fingerprint`."""
    options: str
    """A hash of its other settings."""

    @classmethod
    def of(cls, client: str, name: str, project: Path | None, settings: ServerSettings) -> "ImportSource":
        options = {key: value for key, value in settings.items() if key not in (*_LAUNCH_KEYS, "cwd", "url", "headers")}
        return cls(client, name, str(project or ""), launch_fingerprint(settings), _digest(options))

    @classmethod
    def parse(cls, key: str) -> "ImportSource | None":
        """Read a key of the record of imports. The first release's keys are bare fingerprints, and give None."""
        with suppress(ValueError, TypeError):
            return cls(*json.loads(key))
        return None

    @property
    def key(self) -> str:
        """The form in which it is stored."""
        return json.dumps(self)


def launch_fingerprint(settings: ServerSettings) -> str:
    """Identify how a server is started or reached, ignoring differences such as `npx -y` or a trailing slash.

    The result is stored. It is a hash, since it covers secrets too: two accounts of one service are two servers.
    """
    launch = {key: settings.get(key) for key in _LAUNCH_KEYS}
    # A variable that is only passed on to the arguments makes no difference.
    env = (launch["env"] or {}).items()
    forwarded = {name for name, value in env if value in (f"${{{name}}}", f"${{{name}:-}}")}
    referenced = {name for name in forwarded if any(name in word for word in launch["args"] or ())}
    launch["env"] = {name: value for name, value in env if name not in referenced} or None
    launch["url"] = settings.get("url", "").rstrip("/")
    launch["headers"] = {name.lower(): value for name, value in settings.get("headers", {}).items()}
    if Path(settings.get("command", "")).name == "npx":
        launch["args"] = [word for word in launch["args"] or () if word not in ("-y", "--yes")]
    return f"{_digest(launch)}:{settings.get('cwd') or ''}"


def _digest(value: Any) -> str:
    return sha256(json.dumps(_inline_file_references(value), sort_keys=True).encode()).hexdigest()


def _inline_file_references(value: Any) -> Any:
    """Replace each `${file:…}` with the file's content, so that an extracted secret still matches its original."""
    if isinstance(value, dict):
        return {key: _inline_file_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inline_file_references, value))
    if isinstance(value, str):
        return re.sub(r"\$\{file:([^}]*)\}", _read_referenced_file, value).replace(":-}", "}")
    return value


def _read_referenced_file(reference: re.Match[str]) -> str:
    with suppress(OSError, ConfigError):
        return read_text(Path(reference[1])).rstrip("\n")
    return reference[0]
