"""Parses TOML. The standard parser gives values but no positions, so a second pass finds the lines."""

import re
import tomllib
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from tidegate.config.document import ConfigError, Node, NodeKind

_KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'''
    r"""|'''.*?'{3,5}|'[^']*'"""
    r"""|#[^\n]*|[\[\]{}=,\n]|\d{4}-\d\d-\d\d \d[^\s\]},#]*|[^\s\[\]{}=,#"']+""",
    re.DOTALL,
)
_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")
_KINDS: dict[type, NodeKind] = {bool: "boolean", int: "number", float: "number"}


class _Token(NamedTuple):
    text: str
    line: int
    start: int
    end: int


class TomlStatement(NamedTuple):
    """A table's header, or a key with its value."""

    table: _KeyPath
    key_path: _KeyPath
    start: int
    end: int

    @property
    def is_header(self) -> bool:
        return self.table == self.key_path


def statements(text: str) -> list[TomlStatement]:
    """List the statements of text that is known to be valid TOML."""
    return _TomlPositions(text).statements


def parse(path: Path, text: str) -> Node:
    try:
        values = tomllib.loads(text)
    except ValueError as error:
        raise _syntax_error(path, text, str(error)) from None
    positions = _TomlPositions(text)

    def node(key: str | None, address: _KeyPath, value: Any, outer_line: int) -> Node:
        line = positions.lines.get(address, outer_line)
        if isinstance(value, dict):
            members = [node(name, (*address, name), item, line) for name, item in value.items()]
            return Node(path, line, key, "mapping", children=members.copy)
        if isinstance(value, list):
            items = [node(key, (*address, index), item, line) for index, item in enumerate(value)]
            return Node(path, line, key, "list", children=items.copy)
        spelling = value if isinstance(value, str) else positions.raw_texts.get(address, str(value))
        return Node(path, line, key, _KINDS.get(type(value), "string"), spelling)

    return node(None, (), values, 1)


def _syntax_error(path: Path, text: str, message: str) -> ConfigError:
    position = _POSITION.search(message)
    line = int(position[1]) if position and position[1] else text.rstrip().count("\n") + 1
    problem = _POSITION.sub("", message)
    if "twice" in problem or "overwrite" in problem:
        problem, remedy = f"duplicate name: {problem.lower()}", "Rename or remove one of the two"
    else:
        remedy = "Check the quotes, commas and brackets; text with backslashes takes single quotes"
    return ConfigError(path, line, f"invalid TOML: {problem[0].lower()}{problem[1:]}", remedy)


class _TomlPositions:
    """Finds the line and spelling of each value, in text that is known to be valid TOML."""

    def __init__(self, text: str) -> None:
        self.lines: dict[_KeyPath, int] = {}
        self.raw_texts: dict[_KeyPath, str] = {}
        self._tokens: deque[_Token] = deque()
        self.statements: list[TomlStatement] = []
        line = 1
        for token in _TOKEN.finditer(text):
            if token[0][0] not in "#\n":
                self._tokens.append(_Token(token[0], line, *token.span()))
            line += token[0].count("\n")
        tokens = list(self._tokens)

        table: _KeyPath = ()
        while self._tokens:
            start = self._tokens[0].start
            if self._accept("["):
                self._accept("[")
                key_path = table = self._parse_key((), until="]")
                self._accept("]")
            else:
                self._parse_value(key_path := self._parse_key(table, until="="))
            end = tokens[-len(self._tokens) - 1].end
            self.statements.append(TomlStatement(table, key_path, start, end))

    def _accept(self, text: str) -> bool:
        found = bool(self._tokens) and self._tokens[0].text == text
        if found:
            self._tokens.popleft()
        return found

    def _parse_key(self, key_path: _KeyPath, until: str) -> _KeyPath:
        line = self._tokens[0].line
        written = ""
        while not self._accept(until):
            written += self._tokens.popleft().text
        nested = tomllib.loads(f"{written} = {{}}")
        while nested:
            name, nested = nested.popitem()
            key_path = (*key_path, name)
            self.lines.setdefault(key_path, line)
        return key_path

    def _parse_value(self, key_path: _KeyPath) -> None:
        token = self._tokens.popleft()
        self.lines.setdefault(key_path, token.line)
        if token.text == "[":
            index = 0
            while not self._accept("]"):
                self._parse_value((*key_path, index))
                self._accept(",")
                index += 1
        elif token.text == "{":
            while not self._accept("}"):
                self._parse_value(self._parse_key(key_path, until="="))
                self._accept(",")
        else:
            self.raw_texts[key_path] = token.text
