"""Edits TOML text one statement at a time, so that the comments between statements survive."""

import re
from typing import Any

from tidegate.config.document import Node
from tidegate.config.editing.editor import (
    Editor,
    KeyPath,
    delete_span,
    double_quote,
    line_end,
    match_end,
    normalize_newlines,
    with_value,
)
from tidegate.config.formats.toml import TomlStatement, statements

_BARE_KEY = re.compile("[A-Za-z0-9_-]+")
_DIRECTIVES = re.compile(r"(?:#:.*\n)*")
"""Comments such as `#:schema`, which editors read only at the top of a file."""


class TomlEditor(Editor):
    file_format = "toml"

    def add(self, keys: KeyPath, value: Any) -> None:
        self._expand_inline_table(keys[:-1])
        lines = ["", f"[{_dotted_key(keys)}]", *(_format_pair((key,), item) for key, item in value.items())]
        # What follows a table's last statement is a header, so no existing key ends up in the new table.
        related = [statement for statement in self._statements() if statement.table[:1] == keys[:1]]
        offset = line_end(self.text, related[-1].end) if related else len(self.text.rstrip("\r\n"))
        before, after = self.text[:offset], self.text[offset:] or self.newline
        self._set_text(self.newline.join([before, *lines] if before else lines[1:]) + after)

    def put(self, keys: KeyPath, value: Any) -> None:
        text, parsed = self.text, self._statements()
        for statement in parsed:
            depth = len(statement.key_path)
            # This statement sets the key itself, or an inline table around it.
            if statement.key_path == keys[:depth] and not statement.is_header and (old := self.find(keys[:depth])):
                if depth < len(keys) and re.search("#.*\n", text[statement.start : statement.end]):
                    raise old.error("an inline table holds a comment", "Edit it by hand")
                pair = _format_pair(keys[len(statement.table) : depth], with_value(old, keys[depth:], value))
                return self._set_text(text[: statement.start] + pair + text[statement.end :])
        depth = len(keys) - 1
        siblings = [s for s in parsed if s.key_path[:depth] == keys[:-1] and len(s.table) <= depth]
        if not siblings and not depth:  # A key of the root must come before every table.
            offset = match_end(_DIRECTIVES, text, 0)
            return self._set_text(text[:offset] + _format_pair(keys, value) + self.newline + text[offset:])
        if not siblings:
            return self.add(keys[:-1], {keys[-1]: value})
        offset = line_end(text, siblings[-1].end)
        pair = _format_pair(keys[len(siblings[-1].table) :], value)
        return self._set_text(text[:offset] + self.newline + pair + text[offset:])

    def copy(self, keys: KeyPath, source: Editor) -> None:
        if node := source.find(keys):
            self.add(keys, {member.name: member for member in node.members()})

    def remove(self, *key_paths: KeyPath) -> None:
        for table in {keys[:-1] for keys in key_paths}:
            self._expand_inline_table(table)
        text = self.text
        for statement in reversed(self._statements()):
            if any(statement.key_path[: len(keys)] == keys for keys in key_paths):
                text = delete_span(text, _start_with_spacing(text, statement), statement.end)
        self._set_text(text)

    def _expand_inline_table(self, keys: KeyPath) -> None:
        """Rewrite an inline table as one statement for each member, since TOML lets nothing be added to it."""
        for statement in self._statements():
            if statement.key_path == keys and not statement.is_header and (table := self.find(keys)):
                pairs = (_format_pair((*keys, member.name), member) for member in table.members())
                self._set_text(self.text[: statement.start] + self.newline.join(pairs) + self.text[statement.end :])

    def _statements(self) -> list[TomlStatement]:
        return statements(normalize_newlines(self.text))

    def _is_blank(self, text: str) -> bool:
        return all(line.lstrip()[:1] in ("", "#") for line in text.splitlines())


def _start_with_spacing(text: str, statement: TomlStatement) -> int:
    """Return where a statement starts. For a table's header, that includes the empty line above it."""
    spacing = re.search(r"\n(\r?\n)\Z", text[max(statement.start - 3, 0) : statement.start])
    return statement.start - (len(spacing[1]) if spacing and statement.is_header else 0)


def format_table(header: str, values: dict[str, Any]) -> str:
    """Render a table of a new file, under a header such as `[[rule]]`."""
    return "\n".join([header, *(_format_pair((key,), value) for key, value in values.items())])


def _dotted_key(keys: KeyPath) -> str:
    return ".".join(key if _BARE_KEY.fullmatch(key) else double_quote(key) for key in keys)


def _format_pair(keys: KeyPath, value: Any) -> str:
    return f"{_dotted_key(keys)} = {_format_value(value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, Node):
        if value.kind == "mapping":
            return _format_value(value.mapping())
        if value.kind == "list":
            return _format_value(value.items())
        return double_quote(value.raw_text) if value.kind == "string" else value.raw_text
    if isinstance(value, dict):
        return f"{{ {', '.join(_format_pair((key,), item) for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return double_quote(value) if isinstance(value, str) else str(value).lower()
