"""Sets values in a config of any format, and checks that nothing else has changed."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidegate.config import formats
from tidegate.config.document import ConfigError
from tidegate.config.editing import yaml
from tidegate.config.editing.editor import KeyPath, normalize_newlines
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.toml import TomlEditor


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
