"""The text of tidegate.yaml: a new one, or more servers at the end of someone's own."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tidegate.admin.client_setup.importer.translate import ServerSettings
from tidegate.config import formats
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing.files import detect_newline
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.editing.yaml import to_flow_style
from tidegate.config.presets import Preset

SCHEMA_FILE = "tidegate.schema.json"
STARTER_CONFIG = f"""\
# yaml-language-server: $schema=./{SCHEMA_FILE}
#
# Labels decide which calls wait for you. Every tool has them with no setting here.
# `tidegate labels` shows them, and `tidegate labels set` corrects one.
# After an edit, run `tidegate check` and `tidegate reload`.

servers:
"""

_RELATIVE_SCRIPT = re.compile(r"\w[\w./-]*\.(?:[cm]?js|ts|py|rb|php|sh|jar)")
_SERVERS_LINE = re.compile(r"""^( *["']?servers["']? *:)[ \t]*(\{ *\}|null|~)?""", re.MULTILINE)


@dataclass
class ImportedServer:
    name: str
    settings: ServerSettings
    preset: Preset | None
    sources: list[str] = field(default_factory=list)

    @property
    def script_without_cwd(self) -> str | None:
        """One that its client looked for in whichever folder was open."""
        words = self.settings.get("args", ())
        if "cwd" in self.settings or any(word.startswith(("/", "--directory")) for word in words):
            return None
        return next(filter(_RELATIVE_SCRIPT.fullmatch, words), None)


def format_servers(servers: Sequence[ImportedServer], indent: str = "  ") -> list[str]:
    return [line and indent + line for server in servers for line in ("", *_format_server(server))]


def add_servers(path: Path, text: str, servers: Sequence[ImportedServer]) -> str:
    root, file_format = _parse(path, text)
    section, newline = root.mapping()["servers"], detect_newline(text)
    if file_format == "json":
        editor = JsonEditor(path, text)
        for server in servers:
            editor.add(("servers", server.name), server.settings)
        return editor.text
    if inline := re.search(r"""^[^#\n]*\bservers["']? *: *\{(?! *\})""", text, re.MULTILINE):
        members = "".join(f"{to_flow_style(one.name)}: {to_flow_style(one.settings)}, " for one in servers)
        edited = text[: inline.end()] + members + text[inline.end() :]
    else:
        opened = _SERVERS_LINE.sub(lambda one: one[1] if one[2] else one[0], text, count=1)
        edited = newline.join(_append_servers(re.split("\r\n?|\n", opened), root, section, servers))
    _check_rest_unchanged(root, edited, servers)
    return edited


def _parse(path: Path, text: str) -> tuple[Node, formats.FileFormat]:
    return formats.parse(path, re.sub("\r\n?", "\n", text))


def _append_servers(lines: list[str], root: Node, section: Node, servers: Sequence[ImportedServer]) -> list[str]:
    end = min((n.line - 1 for n in root.members() if n.line > section.line), default=len(lines))
    while end > section.line and re.fullmatch(r"\s*|#.*|\.\.\.", lines[end - 1]):
        end -= 1
    if members := section.members():
        first = lines[members[0].line - 1]
        block = format_servers(servers, first[: len(first) - len(first.lstrip(" "))])
    else:
        block = format_servers(servers)[1:]
    return [*lines[:end], *block, *(lines[end:] or [""])]


def _check_rest_unchanged(root: Node, edited: str, servers: Sequence[ImportedServer]) -> None:
    before = root.to_python()
    try:
        after = _parse(root.path, edited)[0].to_python()
        for server in servers:
            del after["servers"][server.name]
    except (ConfigError, KeyError, TypeError):
        after = None
    if after != before | {"servers": before["servers"] or {}}:
        raise root.section("servers").error(
            "servers cannot be added to a file that is laid out like this",
            "Write `servers:` in YAML, with each server on lines of its own below it",
        )


def _format_server(server: ImportedServer) -> Iterator[str]:
    yield f"{to_flow_style(server.name)}:  # From {', '.join(server.sources)}"
    for key, value in server.settings.items():
        if isinstance(value, dict) and value:
            yield f"  {key}:"
            yield from (f"    {to_flow_style(name)}: {to_flow_style(item)}" for name, item in value.items())
        else:
            yield f"  {key}: {to_flow_style(value)}"
    if server.preset and not server.settings.keys() & {"known_as", "reads"}:
        effects = Counter(labels.effect for labels in server.preset.tools.values())
        summary = ", ".join(f"{number} {effect}" for effect, number in effects.items())
        yield f"  known_as: {server.preset.name}  # Shipped labels for its tools: {summary}"
