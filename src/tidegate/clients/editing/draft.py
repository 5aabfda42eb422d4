"""A file's text while it is being edited."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tidegate.clients.files import line_end_of
from tidegate.config import formats
from tidegate.config.document import ConfigError, Node

Keys = tuple[str, ...]


class Draft(ABC):
    """Is parsed again at each change, so no edit can leave it invalid."""

    written_in: formats.Format

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.line_end = line_end_of(text)
        self._take(text)

    @abstractmethod
    def add(self, keys: Keys, value: Any) -> None:
        """Also makes the mappings that lead there."""

    @abstractmethod
    def put(self, keys: Keys, value: Any) -> None:
        """Set a scalar or a list, whether or not the key is there."""

    @abstractmethod
    def remove(self, *places: Keys) -> None: ...

    @abstractmethod
    def copy(self, keys: Keys, source: "Draft") -> None:
        """Add what another version of the file has there."""

    @abstractmethod
    def _is_blank(self, text: str) -> bool: ...

    def find(self, keys: Keys) -> Node | None:
        node: Node | None = self.root
        for key in keys:
            node = node and next((one for one in node.members() if one.name == key), None)
        return node

    def value(self, keys: Keys) -> Any:
        node = self.find(keys)
        return node.plain() if node else None

    def _take(self, text: str) -> None:
        if self._is_blank(text):
            root = Node(self.path, 1, None, "null")
        else:
            root = formats.parse(self.path, as_parsed(text), self.written_in)[0]
            if root.kind != "mapping":
                raise ConfigError(
                    self.path, root.line, "the file is no JSON object", "Put its settings in {…}"
                )
        self.text, self.root = text, root


def with_value(node: Node, keys: Keys, value: Any) -> Any:
    """What the node holds once the value is set at these keys. Other members stay nodes."""
    if not keys:
        return value
    return node.mapping() | {keys[0]: with_value(node.section(keys[0]), keys[1:], value)}


def as_parsed(text: str) -> str:
    """With every offset still true."""
    return re.sub("\r(?!\n)", "\n", text)


def cut(text: str, start: int, end: int) -> str:
    """Without that stretch, and without its line if nothing else is on it."""
    before, after = text[:start].rstrip(" \t"), text[end:].lstrip(" \t")
    line_end = re.match(r"\r\n?|\n|\Z", after)
    if line_end is None:
        return text[:start] + after
    is_alone = not before or before[-1] in "\r\n"
    return before + (after[line_end.end() :] if is_alone else after)
