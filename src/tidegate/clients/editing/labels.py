"""Writing a tool's labels into a config, whichever dialect it is in."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tidegate.clients import files
from tidegate.clients.editing.draft import Keys, as_parsed
from tidegate.clients.editing.toml import TomlDraft
from tidegate.clients.editing.values import with_values
from tidegate.clients.editing.yaml import flow
from tidegate.clients.roster import client_named
from tidegate.config import formats
from tidegate.config.clients.layout import find_entries
from tidegate.config.document import ConfigError, Node
from tidegate.config.loading import config_in, is_tidegates_own
from tidegate.config.locations import users_config
from tidegate.core.errors import UserError
from tidegate.core.text import printable

_REWRITES = "writes this file anew by itself, and may drop keys that it does not know"
_UNFIT_CLIENTS = {
    "claude-desktop": _REWRITES,
    "claude-code": _REWRITES,
    "codex": _REWRITES,
    "gemini": "rejects a file with keys that it does not know",
}


class LabelEdit:
    """A config with new labels for one tool. Making one checks it, and writes nothing."""

    def __init__(self, path: Path, server: str, tool: str, labels: Mapping[str, Any]) -> None:
        self._path, self._server, self._tool, self._labels = path, server, tool, labels
        content = files.read(path)
        text = files.text_of(path, content)
        root, self._format = formats.parse(path, as_parsed(text))
        section, entry = _entry_of(root, self._format, server)
        self._keys = *section, server, "tools", tool
        _check_that_the_app_takes_labels(path, entry)
        try:
            edited = with_values(path, text, self._keys, labels)
        except ConfigError as error:
            raise self._by_hand(error.cause) from None
        self.is_needed = edited != text
        self._content = files.encoded_like(content, edited)
        _check_that_it_loads(path, text, edited)
        if self.is_needed and not _is_writable(path):
            raise self._by_hand("the file or its folder is read-only")

    def write(self) -> None:
        try:
            files.write(self._path, self._content)
        except ConfigError as error:
            raise self._by_hand(error.cause) from None

    def _by_hand(self, cause: str) -> UserError:
        tools = {self._tool: dict(self._labels)}
        if self._format == "toml":
            draft = TomlDraft(self._path, "")
            draft.add(self._keys, self._labels)
            lines = draft.text.splitlines()
        elif self._format == "json":
            lines = [f'"tools": {json.dumps(tools)}']
        else:
            lines = [f"tools: {flow(tools)}"]
        advice = (
            f"{self._path}: {cause}. Merge this into the entry of `{self._server}` yourself, "
            "then run `tidegate reload`:"
        )
        return UserError("\n  ".join(map(printable, (advice, *lines))))


def _entry_of(root: Node, written_in: formats.Format, server: str) -> tuple[Keys, Node]:
    """The server's entry that a gateway would use, and the keys of the section that holds it."""
    found: list[tuple[Keys, Node]]
    if is_tidegates_own(root, written_in):
        found = [(("servers",), one) for one in root.section("servers").members()]
    else:
        found = [(one.section, one.node) for one in find_entries(root, os.environ, [])]
    for section, entry in found:
        if entry.name == server:
            return section, entry
    raise root.error(f"the server `{server}` is no longer in the file", "Try again")


def _check_that_the_app_takes_labels(path: Path, entry: Node) -> None:
    target = Path(os.path.realpath(path))
    folders = {path.absolute().parent.name, target.parent.name}
    for name, obstacle in _UNFIT_CLIENTS.items():
        client = client_named(name)
        is_users = target in (Path(os.path.realpath(one)) for one in client.locations())
        is_projects = name == "gemini" and ".gemini" in folders and path.name == "settings.json"
        if is_users or is_projects:
            raise ConfigError(
                path,
                None,
                f"{client.title} {obstacle}, so labels cannot go here",
                f"Import its servers with `tidegate init --config {users_config()}`. Then serve "
                "that config instead, and run this command again with the same `--config`",
            )
    if entry.section("tools").kind == "list" or ".copilot" in folders:
        raise entry.error(
            "Copilot takes `tools` for a list of names, so labels cannot go here",
            "Copy the file, and rename any such `tools` to `only_tools` in the copy. Then serve "
            "the copy instead, and run this command again with `--config COPY`",
        )


def _check_that_it_loads(path: Path, text: str, edited: str) -> None:
    before = config_in(as_parsed(text), path, os.environ, is_patient=True)
    try:
        after = config_in(as_parsed(edited), path, os.environ, is_patient=True)
    except ConfigError as error:
        raise UserError(f"The config would not load: {error.cause}. {error.remedy}.") from None
    for name in after.unusable.keys() - before.unusable.keys():
        raise UserError(f"The config would not load: {after.unusable[name]}")


def _is_writable(path: Path) -> bool:
    target = Path(os.path.realpath(path))
    # The mode counts even for root, as it says that the file is not meant to be edited.
    is_meant = bool(target.stat().st_mode & 0o222)
    return is_meant and os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)
