"""Setting values in a config of any format, and checking that nothing else has changed."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidegate.clients.editing import yaml
from tidegate.clients.editing.draft import Keys, as_parsed
from tidegate.clients.editing.jsonc import JsonDraft
from tidegate.clients.editing.toml import TomlDraft
from tidegate.config import formats
from tidegate.config.document import ConfigError


def with_values(path: Path, text: str, keys: Keys, values: Mapping[str, Any]) -> str:
    """The text with these values in the mapping at `keys`, which is made if it is missing."""
    root, written_in = formats.parse(path, as_parsed(text))
    expected = inner = root.plain()
    for key in keys:
        inner[key] = inner = inner.get(key) or {}
    inner.update(values)
    with suppress(ConfigError, RecursionError):
        for name, value in values.items():
            if written_in == "yaml":
                text = yaml.put(text, root, (*keys, name), value)
            else:
                draft = (TomlDraft if written_in == "toml" else JsonDraft)(path, text)
                draft.put((*keys, name), value)
                text = draft.text
            root = formats.parse(path, as_parsed(text), written_in)[0]
        if root.plain() == expected:
            return text
    raise ConfigError(
        path, None, "the file is laid out in a way that cannot be edited safely", "Edit it by hand"
    )
