"""Editing TOML, a statement at a time, so that the comments between them stay."""

import re
from typing import Any

from tidegate.clients.editing.draft import Draft, Keys, as_parsed, cut, with_value
from tidegate.clients.quoting import quoted
from tidegate.config.document import Node
from tidegate.config.formats.toml import Statement, statements

_BARE_KEY = re.compile("[A-Za-z0-9_-]+")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class TomlDraft(Draft):
    written_in = "toml"

    def add(self, keys: Keys, value: Any) -> None:
        self._spread(keys[:-1])
        lines = ["", f"[{_dotted(keys)}]", *(_pair((key,), item) for key, item in value.items())]
        # After a table's last statement comes a header, so nothing falls into the new table.
        kin = [one for one in statements(as_parsed(self.text)) if one.table[:1] == keys[:1]]
        rest = kin and _REST_OF_LINE.match(self.text, kin[-1].end)
        place = rest.end() if rest else len(self.text.rstrip("\r\n"))
        before, after = self.text[:place], self.text[place:] or self.line_end
        self._take(self.line_end.join([before, *lines] if before else lines[1:]) + after)

    def put(self, keys: Keys, value: Any) -> None:
        text, found = self.text, statements(as_parsed(self.text))
        for one in found:
            depth = len(one.address)
            # The key itself, or an inline table around it.
            if (
                one.address == keys[:depth]
                and not one.is_header
                and (old := self.find(keys[:depth]))
            ):
                if depth < len(keys) and re.search("#.*\n", text[one.start : one.end]):
                    raise old.error("an inline table holds a comment", "Edit it by hand")
                pair = _pair(keys[len(one.table) : depth], with_value(old, keys[depth:], value))
                return self._take(text[: one.start] + pair + text[one.end :])
        depth = len(keys) - 1
        siblings = [s for s in found if s.address[:depth] == keys[:-1] and len(s.table) <= depth]
        if not siblings:
            return self.add(keys[:-1], {keys[-1]: value})
        rest = _REST_OF_LINE.match(text, siblings[-1].end)
        place = rest.end() if rest else len(text)
        pair = _pair(keys[len(siblings[-1].table) :], value)
        return self._take(text[:place] + self.line_end + pair + text[place:])

    def copy(self, keys: Keys, source: Draft) -> None:
        if node := source.find(keys):
            self.add(keys, {member.name: member for member in node.members()})

    def remove(self, *places: Keys) -> None:
        for table in {keys[:-1] for keys in places}:
            self._spread(table)
        text = self.text
        for statement in reversed(statements(as_parsed(self.text))):
            if any(statement.address[: len(keys)] == keys for keys in places):
                text = cut(text, _start_with_spacing(text, statement), statement.end)
        self._take(text)

    def _spread(self, keys: Keys) -> None:
        """An inline table cannot be added to, so each of its members gets a statement."""
        for one in statements(as_parsed(self.text)):
            if one.address == keys and not one.is_header and (table := self.find(keys)):
                pairs = (_pair((*keys, member.name), member) for member in table.members())
                self._take(
                    self.text[: one.start] + self.line_end.join(pairs) + self.text[one.end :]
                )

    def _is_blank(self, text: str) -> bool:
        return all(line.lstrip()[:1] in ("", "#") for line in text.splitlines())


def _start_with_spacing(text: str, statement: Statement) -> int:
    """A table takes the empty line above it along."""
    spacing = re.search(r"\n(\r?\n)\Z", text[max(statement.start - 3, 0) : statement.start])
    return statement.start - (len(spacing[1]) if spacing and statement.is_header else 0)


def _dotted(keys: Keys) -> str:
    return ".".join(key if _BARE_KEY.fullmatch(key) else quoted(key) for key in keys)


def _pair(keys: Keys, value: Any) -> str:
    return f"{_dotted(keys)} = {_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, Node):
        if value.kind == "mapping":
            return _spelled(value.mapping())
        if value.kind == "list":
            return _spelled(value.items())
        return quoted(value.spelling) if value.kind == "string" else value.spelling
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair((key,), one) for key, one in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return quoted(value) if isinstance(value, str) else str(value)
