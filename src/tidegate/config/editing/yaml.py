"""Edits YAML text, leaving its comments, spacing and anchors as they are."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

from tidegate.config.document import Node
from tidegate.config.editing.editor import Editor, KeyPath, delete_span, double_quote, line_end, match_end, with_value
from tidegate.config.editing.files import detect_newline

_PLAIN_SCALAR = re.compile(r"(?:[A-Za-z_/]|--?[A-Za-z]|\d+(?:\.\d+)?s$)[\w./=@-]*", re.ASCII)
_RESERVED_WORDS = re.compile("true|false|null|yes|no|on|off|y|n", re.IGNORECASE)
_COLON = re.compile(r"[ \t]*:?")
_LINE_START = re.compile(r"(?<=[\r\n])(?=[^\r\n])")


def to_flow_style(value: Any) -> str:
    """Render a value as YAML on one line.

    ruamel.yaml's emitter is not used: it leaves invisible characters unescaped, and `yes` or `on` unquoted, which YAML
    1.1 tools read as flags.
    """
    if isinstance(value, Node):
        if value.kind == "mapping":
            return to_flow_style(value.mapping())
        if value.kind == "list":
            return to_flow_style(value.items())
        return to_flow_style(value.raw_text) if value.kind == "string" else value.raw_text or "null"
    if isinstance(value, dict):
        pairs = (f"{to_flow_style(key)}: {to_flow_style(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_flow_style, value))}]"
    if isinstance(value, str):
        is_plain = _PLAIN_SCALAR.fullmatch(value) and not _RESERVED_WORDS.fullmatch(value)
        return value if is_plain else double_quote(value)
    return "null" if value is None else str(value).lower()


@dataclass
class _YamlSpan:
    """The range of text in which a node is written. An alias counts as a node of its own."""

    event: Any
    start: int
    end: int
    children: list["_YamlSpan"] = field(default_factory=list)
    """For a mapping, its keys and values in alternation."""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @property
    def is_alias(self) -> bool:
        return isinstance(self.event, events.AliasEvent)

    @property
    def is_block(self) -> bool:
        return bool(self.children) and not self.event.flow_style

    @property
    def indent(self) -> str:
        return " " * int(self.children[0].event.start_mark.column)

    def member(self, name: str) -> "tuple[_YamlSpan, _YamlSpan] | None":
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return next((pair for pair in pairs if getattr(pair[0].event, "value", None) == name), None)

    def walk(self) -> Iterator["_YamlSpan"]:
        yield self
        for child in self.children:
            yield from child.walk()


class YamlEditor(Editor):
    file_format = "yaml"

    def add(self, keys: KeyPath, value: Any) -> None:
        self.put(keys, value)

    def put(self, keys: KeyPath, value: Any) -> None:
        if self.root.kind == "mapping":
            return self._set_text(put(self.text, self.root, keys, value))
        lines = [*self.text.splitlines(), *_format_member(keys[0], with_value(self.root, keys[1:], value)), ""]
        return self._set_text(self.newline.join(lines))

    def copy(self, keys: KeyPath, source: Editor) -> None:
        if node := source.find(keys):
            self.put(keys, node)

    def remove(self, *key_paths: KeyPath) -> None:
        for keys in filter(self.find, key_paths):
            parent: _YamlSpan | None = _root_span(self.text)
            for key in keys[:-1]:
                parent = member[1] if parent and (member := parent.member(key)) else None
            if parent and parent.is_block and (member := parent.member(keys[-1])):
                self._set_text(delete_span(self.text, member[0].start, line_end(self.text, member[1].end)))
            if (left := self.find(keys)) and len(keys) == 1:
                raise left.error("the file is laid out in a way that cannot be edited safely", "Edit it by hand")
            if left and (mapping := self.find(keys[:-1])):  # It is in flow style, or comes through an anchor.
                self.put(keys[:-1], {one.name: one for one in mapping.members() if one.name != left.name})

    def _is_blank(self, text: str) -> bool:
        return all(line.lstrip()[:1] in ("", "#") for line in text.splitlines())


def put(text: str, root: Node, keys: KeyPath, value: Any) -> str:
    """Set the value at these keys, and nowhere else. `root` is the text, parsed.

    A mapping on the way that other places share through an anchor is not edited. It is merged
    with `<<` into a new mapping, which takes the value.
    """
    span = _root_span(text)
    aliased = {part.event.anchor for part in span.walk() if part.is_alias}

    def is_shared(part: _YamlSpan) -> bool:
        return not part.is_alias and part.event.anchor in aliased

    node, key, rest = root, span, keys
    while True:
        name, rest = rest[0], rest[1:]
        member = None if span.is_alias else span.member(name)
        is_replaced = member and not (rest and node.section(name).kind == "mapping")
        drops_an_anchor = member and is_replaced and any(map(is_shared, member[1].walk()))
        if span.is_alias or is_shared(span) or drops_an_anchor:
            return put(_wrap_in_merge_key(text, key, span), root, keys, value)
        node = node.section(name)
        if member is None:
            return _add_member(text, span, name, with_value(node, rest, value))
        key, span = member
        if is_replaced:
            return _replace_value(text, key, span, to_flow_style(with_value(node, rest, value)))


def _root_span(text: str) -> _YamlSpan:
    with warnings.catch_warnings(action="ignore"):
        stream = YAML(typ="safe", pure=True).parse(text)
        first = next(event for event in stream if isinstance(event, events.NodeEvent))
        return _read_span(text, first, stream)


def _read_span(text: str, event: Any, stream: Iterator[Any]) -> _YamlSpan:
    span = _YamlSpan(event, event.start_mark.index, event.end_mark.index)
    if not isinstance(event, events.CollectionStartEvent):
        # A block scalar ends only where the next key begins.
        span.end = span.start + len(text[span.start : span.end].rstrip())
        return span
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        child = _read_span(text, inner, stream)
        if child.start == child.end and span.is_mapping and len(span.children) % 2:
            # The parser may place an empty value at whatever comes next.
            child.start = child.end = match_end(_COLON, text, span.children[-1].end)
        span.children.append(child)
    span.end = span.children[-1].end if span.is_block else inner.end_mark.index
    return span


def _wrap_in_merge_key(text: str, key: _YamlSpan, span: _YamlSpan) -> str:
    if not span.is_block:
        return f"{text[: span.start]}{{<<: {text[span.start : span.end]}}}{text[span.end :]}"
    start = match_end(_COLON, text, key.end)
    opening = f"{detect_newline(text)}{span.indent}<<:"
    return text[:start] + opening + _LINE_START.sub("  ", text[start : span.end]) + text[span.end :]


def _add_member(text: str, mapping: _YamlSpan, name: str, value: Any) -> str:
    if mapping.is_block:
        offset = line_end(text, mapping.end)
        added = "".join(detect_newline(text) + mapping.indent + line for line in _format_member(name, value))
    else:
        offset = mapping.children[-1].end if mapping.children else mapping.end - 1
        added = f"{', ' if mapping.children else ''}{to_flow_style(name)}: {to_flow_style(value)}"
    return text[:offset] + added + text[offset:]


def _format_member(name: str, value: Any) -> list[str]:
    """Render a key with its value. A mapping of mappings gets a line for each member."""
    if isinstance(value, dict) and any(isinstance(item, dict) for item in value.values()):
        members = (f"  {to_flow_style(key)}: {to_flow_style(item)}" for key, item in value.items())
        return [f"{to_flow_style(name)}:", *members]
    return [f"{to_flow_style(name)}: {to_flow_style(value)}"]


def _replace_value(text: str, key: _YamlSpan, span: _YamlSpan, serialized: str) -> str:
    if span.start < span.end and not span.is_block:
        return text[: span.start] + serialized + text[span.end :]
    # The value moves up beside its key, ahead of any comment there.
    colon = match_end(_COLON, text, key.end)
    comment_end = min(line_end(text, colon), span.start)
    end = line_end(text, span.end) if span.is_block else span.end
    return f"{text[: key.end]}: {serialized}{text[colon:comment_end].rstrip()}{text[end:]}"
