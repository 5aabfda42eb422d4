"""Adds servers to a config in Tidegate's own format, after those that it has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidegate.config import formats
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing.files import detect_newline
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.yaml import to_flow_style

_SERVERS_LINE = re.compile(r"""^( *["']?servers["']? *:)[ \t]*(\{ *\}|null|~)?""", re.MULTILINE)


@dataclass
class NewServer:
    name: str
    settings: dict[str, Any]

    def yaml_lines(self) -> Iterator[str]:
        """Render the entry in block style. A subclass may add comments."""
        yield f"{to_flow_style(self.name)}:"
        for key, value in self.settings.items():
            if isinstance(value, dict) and value:
                yield f"  {key}:"
                yield from (f"    {to_flow_style(name)}: {to_flow_style(item)}" for name, item in value.items())
            else:
                yield f"  {key}: {to_flow_style(value)}"


def format_servers(servers: Sequence[NewServer], indent: str = "  ") -> list[str]:
    """Render servers as indented lines of YAML, with an empty line before each."""
    return [line and indent + line for server in servers for line in ("", *server.yaml_lines())]


def add_servers(path: Path, text: str, servers: Sequence[NewServer]) -> str:
    """Return the text with the servers added. Raises `ConfigError` if that would change anything else in it."""
    root, file_format = _parse(path, text)
    section, newline = root.mapping()["servers"], detect_newline(text)
    if file_format == "json":
        editor = JsonEditor(path, text)
        for server in servers:
            editor.add(("servers", server.name), server.settings)
        return editor.text
    if inline := re.search(r"""^[^#\n]*\bservers["']? *: *\{(?! *\})""", text, re.MULTILINE):
        members = "".join(f"{to_flow_style(server.name)}: {to_flow_style(server.settings)}, " for server in servers)
        edited = text[: inline.end()] + members + text[inline.end() :]
    else:
        opened = _SERVERS_LINE.sub(lambda found: found[1] if found[2] else found[0], text, count=1)
        edited = newline.join(_append_servers(re.split("\r\n?|\n", opened), root, section, servers))
    _check_rest_unchanged(root, edited, servers)
    return edited


def _parse(path: Path, text: str) -> tuple[Node, formats.FileFormat]:
    return formats.parse(path, re.sub("\r\n?", "\n", text))


def _append_servers(lines: list[str], root: Node, section: Node, servers: Sequence[NewServer]) -> list[str]:
    end = min((n.line - 1 for n in root.members() if n.line > section.line), default=len(lines))
    while end > section.line and re.fullmatch(r"\s*|#.*|\.\.\.", lines[end - 1]):
        end -= 1
    if members := section.members():
        first = lines[members[0].line - 1]
        block = format_servers(servers, first[: len(first) - len(first.lstrip(" "))])
    else:
        block = format_servers(servers)[1:]
    return [*lines[:end], *block, *(lines[end:] or [""])]


def _check_rest_unchanged(root: Node, edited: str, servers: Sequence[NewServer]) -> None:
    before = root.to_python()
    try:
        after = _parse(root.path, edited)[0].to_python()
        for server in servers:
            del after["servers"][server.name]
    except (ConfigError, KeyError, TypeError):
        after = None
    if after != before | {"servers": before["servers"] or {}}:
        remedy = "Write `servers:` in YAML, with each server on lines of its own below it"
        raise root.section("servers").error("servers cannot be added to a file that is laid out like this", remedy)
