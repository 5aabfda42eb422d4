"""The base of the editors, and the text helpers that all formats share."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tidegate.config import formats
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing.files import detect_newline

KeyPath = tuple[str, ...]

_REST_OF_LINE = re.compile(r"[^\r\n]*")


class Editor(ABC):
    """A file's text while it is being edited. It is parsed again after each change, so no edit can leave it invalid."""

    file_format: formats.FileFormat

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.newline = detect_newline(text)
        self._set_text(text)

    @abstractmethod
    def add(self, keys: KeyPath, value: Any) -> None:
        """Add a value at these keys, creating the mappings that lead there."""

    @abstractmethod
    def put(self, keys: KeyPath, value: Any) -> None:
        """Set a scalar or a list, whether or not the key exists."""

    @abstractmethod
    def remove(self, *key_paths: KeyPath) -> None: ...

    @abstractmethod
    def copy(self, keys: KeyPath, source: "Editor") -> None:
        """Add the value that another version of the file has at these keys."""

    @abstractmethod
    def _is_blank(self, text: str) -> bool: ...

    def find(self, keys: KeyPath) -> Node | None:
        node: Node | None = self.root
        for key in keys:
            node = node and next((member for member in node.members() if member.name == key), None)
        return node

    def value(self, keys: KeyPath) -> Any:
        node = self.find(keys)
        return node.to_python() if node else None

    def _set_text(self, text: str) -> None:
        if self._is_blank(text):
            root = Node(self.path, 1, None, "null")
        else:
            root = formats.parse(self.path, normalize_newlines(text), self.file_format)[0]
            if root.kind != "mapping":
                raise ConfigError(self.path, root.line, "the file is no JSON object", "Put its settings in {…}")
        self.text, self.root = text, root


def with_value(node: Node, keys: KeyPath, value: Any) -> Any:
    """Return what the node would hold with the value set at these keys. Its other members stay nodes."""
    if not keys:
        return value
    return node.mapping() | {keys[0]: with_value(node.section(keys[0]), keys[1:], value)}


def normalize_newlines(text: str) -> str:
    """Turn each lone CR into LF. CRLF is kept, so that every offset stays valid."""
    return re.sub("\r(?!\n)", "\n", text)


def delete_span(text: str, start: int, end: int) -> str:
    """Remove a range of the text, and its whole line if nothing else is on it."""
    before, after = text[:start].rstrip(" \t"), text[end:].lstrip(" \t")
    newline = re.match(r"\r\n?|\n|\Z", after)
    if newline is None:
        return text[:start] + after
    is_alone = not before or before[-1] in "\r\n"
    return before + (after[newline.end() :] if is_alone else after)


def match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def line_end(text: str, start: int) -> int:
    return match_end(_REST_OF_LINE, text, start)


def double_quote(text: str) -> str:
    """Quote text for YAML or TOML, escaping whatever is not printable."""
    return '"' + "".join(map(_escape, text)) + '"'


def _escape(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    code = ord(character)
    return "\\n" if character == "\n" else f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"
