"""Edits config files, Tidegate's own and clients', in place.

An edit changes only the value that it is about, so comments and layout survive. The result is parsed again before it is
written, and a file is replaced whole or not at all. Text from others is quoted, so that it cannot add keys.
"""

from pathlib import Path

from tidegate.config.editing.editor import Editor, KeyPath
from tidegate.config.editing.files import decode_text
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.toml import TomlEditor

__all__ = ["Editor", "KeyPath", "editor_for"]


def editor_for(path: Path, content: bytes | None) -> Editor:
    """Open a client's file for editing. A file that does not exist has None for its content."""
    text = decode_text(path, content)
    if path.suffix == ".yaml":
        from tidegate.config.editing.yaml import YamlEditor  # Slow to load, and only Goose needs it.

        return YamlEditor(path, text)
    return (TomlEditor if path.suffix == ".toml" else JsonEditor)(path, text)
