"""Adding and removing one value of a file, with every other byte left alone."""

from pathlib import Path

from tidegate.clients.editing.draft import Editor, KeyPath
from tidegate.clients.editing.jsonc import JsonEditor
from tidegate.clients.editing.toml import TomlEditor
from tidegate.clients.files import decode_text

__all__ = ["Editor", "KeyPath", "editor_for"]


def editor_for(path: Path, content: bytes | None) -> Editor:
    editor_class = TomlEditor if path.suffix == ".toml" else JsonEditor
    return editor_class(path, decode_text(path, content))
