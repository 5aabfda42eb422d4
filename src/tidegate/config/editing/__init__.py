"""Adding and removing one value of a file, with every other byte left alone."""

from pathlib import Path

from tidegate.config.editing.editor import Editor, KeyPath
from tidegate.config.editing.files import decode_text
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.toml import TomlEditor

__all__ = ["Editor", "KeyPath", "editor_for"]


def editor_for(path: Path, content: bytes | None) -> Editor:
    editor_class = TomlEditor if path.suffix == ".toml" else JsonEditor
    return editor_class(path, decode_text(path, content))
