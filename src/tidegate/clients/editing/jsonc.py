"""Editing JSON, which may have comments and trailing commas."""

import json
import re
from typing import Any

from tidegate.clients.editing.draft import Draft, Keys, cut
from tidegate.config.document import Node

_GAP = re.compile(r"(?>\s+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)


class JsonDraft(Draft):
    written_in = "json"

    def add(self, keys: Keys, value: Any) -> None:
        parent = self._mapping_at(keys[:-1])
        margin = self._margin_in(parent)
        spelled = json.dumps(value, indent=None if margin is None else self._indent_unit())
        self._insert(parent, keys[-1], spelled.replace("\n", self.line_end + (margin or "")))

    def put(self, keys: Keys, value: Any) -> None:
        parent = self.find(keys[:-1])
        if node := self.find(keys):
            self._take(self.text[: node.span[1]] + json.dumps(value) + self.text[node.span[2] :])
        elif parent or len(keys) == 1:
            self._insert(self._mapping_at(keys[:-1]), keys[-1], json.dumps(value))
        else:
            self.put(keys[:-1], {keys[-1]: value})

    def copy(self, keys: Keys, source: Draft) -> None:
        if node := source.find(keys):
            _, start, end = node.span
            self._insert(self._mapping_at(keys[:-1]), keys[-1], source.text[start:end])

    def remove(self, *places: Keys) -> None:
        found = [(self.find(keys[:-1]), self.find(keys)) for keys in places]
        members = [(parent, node) for parent, node in found if parent and node]
        text = self.text
        # From the end, so that one parse of a large file serves for all.
        for parent, node in sorted(members, key=lambda member: member[1].span, reverse=True):
            text = _without(text, parent, node)
        self._take(text)

    def remove_from(self, parent: Node, node: Node) -> None:
        self._take(_without(self.text, parent, node))

    def append_to(self, parent: Node, spelled: str) -> None:
        text, margin = self.text, self._margin_in(parent)
        _, opening, closing = parent.span
        inside = text[: closing - 1].rstrip()
        last = next(reversed(list(parent.children())), None)
        tail = text[len(inside) :]
        if last and _comma_after(text, last) is not None:
            spelled += ","
        elif last:
            inside = f"{inside[: last.span[2]]},{inside[last.span[2] :]}"
        if margin is None:
            self._take(inside + (" " if last else "") + spelled + tail)
            return
        if not _is_multiline(text[opening:closing]):
            tail = self.line_end + self._margin_at(opening) + tail.lstrip()
        self._take(inside + self.line_end + margin + spelled + tail)

    def _insert(self, parent: Node, key: str, spelled: str) -> None:
        self.append_to(parent, f"{json.dumps(key, ensure_ascii=not key.isprintable())}: {spelled}")

    def _mapping_at(self, keys: Keys) -> Node:
        node = self.find(keys)
        if node and node.kind != "null":
            return node
        if not keys:
            lead = self.text + self.line_end if self.text.strip() else ""
            self._take(f"{lead}{{}}{self.line_end}")
        elif node:
            self._take(f"{self.text[: node.span[1]]}{{}}{self.text[node.span[2] :]}")
        else:
            self.add(keys, {})
        return self._mapping_at(keys)

    def _margin_in(self, parent: Node) -> str | None:
        """What its members are indented by, or None where they share a line."""
        _, opening, closing = parent.span
        children = list(parent.children())
        if children and _is_multiline(self.text[opening : children[-1].span[0]]):
            return self._margin_at(children[-1].span[0])
        is_roomy = _is_multiline(self.text[opening:closing] if children else self.text.strip())
        if is_roomy or (parent is self.root and not children):
            return self._margin_at(opening) + self._indent_unit()
        return None

    def _margin_at(self, position: int) -> str:
        line = self.text[max(self.text.rfind(end, 0, position) for end in "\r\n") + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _indent_unit(self) -> str:
        return next(filter(None, (self._margin_at(n.span[0]) for n in self.root.children())), "  ")

    def _is_blank(self, text: str) -> bool:
        return _after_gap(text, 0) == len(text)


def _without(text: str, parent: Node, node: Node) -> str:
    start, _, end = node.span
    if (comma := _comma_after(text, node)) is not None:
        return cut(text[:comma] + text[comma + 1 :], start, end)
    earlier = [one for one in parent.children() if one.span < node.span]
    if earlier and (comma := _comma_after(text, earlier[-1])) is not None:
        return cut(text[:comma] + text[comma + 1 :], start - 1, end - 1)
    return cut(text, start, end)


def _comma_after(text: str, node: Node) -> int | None:
    position = _after_gap(text, node.span[2])
    return position if text[position] == "," else None


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _is_multiline(text: str) -> bool:
    return "\n" in text or "\r" in text
