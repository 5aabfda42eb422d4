"""Writes a tool's labels into a config, whichever dialect it is in."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidegate.config import formats
from tidegate.config.dialects.layout import find_entries
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing import files, yaml
from tidegate.config.editing.editor import KeyPath, normalize_newlines
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.toml import TomlEditor
from tidegate.config.editing.yaml import to_flow_style
from tidegate.config.loader import is_native_config, parse_config
from tidegate.core.errors import UserError
from tidegate.core.platform.files import has_write_bit
from tidegate.core.text import printable


class LabelEdit:
    """A pending change to one tool's labels. The constructor checks that it can be made, and writes nothing."""

    def __init__(self, path: Path, server: str, tool: str, labels: Mapping[str, Any]) -> None:
        self._path, self._server, self._tool, self._labels = path, server, tool, labels
        content = files.read(path)
        text = files.decode_text(path, content)
        root, self._format = formats.parse(path, normalize_newlines(text))
        section, entry = _find_server_entry(root, self._format, server)
        self._keys = *section, server, "tools", tool
        _check_not_copilot(path, entry)
        try:
            edited = with_values(path, text, self._keys, labels)
        except ConfigError as error:
            raise self._manual_edit_error(error.cause) from None
        self.has_changes = edited != text
        self._content = files.encode_keeping_bom(content, edited)
        _check_config_loads(path, text, edited)
        if self.has_changes and not _is_writable(path):
            raise self._manual_edit_error("the file or its folder is read-only")

    def write(self) -> None:
        try:
            files.write(self._path, self._content)
        except ConfigError as error:
            raise self._manual_edit_error(error.cause) from None

    def _manual_edit_error(self, cause: str) -> UserError:
        tools = {self._tool: dict(self._labels)}
        if self._format == "toml":
            editor = TomlEditor(self._path, "")
            editor.add(self._keys, self._labels)
            lines = editor.text.splitlines()
        elif self._format == "json":
            lines = [f'"tools": {json.dumps(tools)}']
        else:
            lines = [f"tools: {to_flow_style(tools)}"]
        remedy = f"Merge this into the entry of `{self._server}` yourself, then run `tidegate reload`:"
        return UserError("\n  ".join(map(printable, (f"{self._path}: {cause}. {remedy}", *lines))))


def _find_server_entry(root: Node, file_format: formats.FileFormat, server: str) -> tuple[KeyPath, Node]:
    """Find the entry that a gateway would use for the server, and the keys of the section that holds it."""
    found: list[tuple[KeyPath, Node]]
    if is_native_config(root, file_format):
        found = [(("servers",), candidate) for candidate in root.section("servers").members()]
    else:
        found = [(candidate.section, candidate.node) for candidate in find_entries(root, os.environ, [])]
    for section, entry in found:
        if entry.name == server:
            return section, entry
    raise root.error(f"the server `{server}` is no longer in the file", "Try again")


def _check_not_copilot(path: Path, entry: Node) -> None:
    folders = path.absolute().parent.name, Path(os.path.realpath(path)).parent.name
    if entry.section("tools").kind == "list" or ".copilot" in folders:
        raise entry.error(
            "Copilot takes `tools` for a list of names, so labels cannot go here",
            "Copy the file, and rename any such `tools` to `only_tools` in the copy. Then serve "
            "the copy instead, and run this command again with `--config COPY`",
        )


def _check_config_loads(path: Path, text: str, edited: str) -> None:
    before = parse_config(normalize_newlines(text), path, os.environ, defer_missing=True)
    try:
        after = parse_config(normalize_newlines(edited), path, os.environ, defer_missing=True)
    except ConfigError as error:
        raise UserError(f"The config would not load: {error.cause}. {error.remedy}.") from None
    for name in after.unusable.keys() - before.unusable.keys():
        raise UserError(f"The config would not load: {after.unusable[name]}")


def _is_writable(path: Path) -> bool:
    target = Path(os.path.realpath(path))
    # The mode counts even for root, as it says that the file is not meant to be edited.
    return has_write_bit(target) and os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)


def with_values(path: Path, text: str, keys: KeyPath, values: Mapping[str, Any]) -> str:
    """Return the text with these values set in the mapping at `keys`, which is created if it is missing."""
    root, file_format = formats.parse(path, normalize_newlines(text))
    expected = inner = root.to_python()
    for key in keys:
        inner[key] = inner = inner.get(key) or {}
    inner.update(values)
    with suppress(ConfigError, RecursionError):
        for name, value in values.items():
            if file_format == "yaml":
                text = yaml.put(text, root, (*keys, name), value)
            else:
                editor = (TomlEditor if file_format == "toml" else JsonEditor)(path, text)
                editor.put((*keys, name), value)
                text = editor.text
            root = formats.parse(path, normalize_newlines(text), file_format)[0]
        if root.to_python() == expected:
            return text
    raise ConfigError(path, None, "the file is laid out in a way that cannot be edited safely", "Edit it by hand")
