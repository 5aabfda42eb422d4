"""The text of tidegate.yaml: a new one, or more servers at the end of someone's own."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tidegate.clients.editing.jsonc import JsonDraft
from tidegate.clients.editing.yaml import flow
from tidegate.clients.files import line_end_of
from tidegate.clients.importing.translating import Settings
from tidegate.config import formats
from tidegate.config.document import ConfigError, Node
from tidegate.config.known import Known

SCHEMA_FILE = "tidegate.schema.json"
STARTER = f"""\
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
class NewServer:
    name: str
    settings: Settings
    shipped: Known | None
    sources: list[str] = field(default_factory=list)

    @property
    def homeless_script(self) -> str | None:
        """One that its client looked for in whichever folder was open."""
        words = self.settings.get("args", ())
        if "cwd" in self.settings or any(word.startswith(("/", "--directory")) for word in words):
            return None
        return next(filter(_RELATIVE_SCRIPT.fullmatch, words), None)


def block_of(servers: Sequence[NewServer], margin: str = "  ") -> list[str]:
    return [line and margin + line for server in servers for line in ("", *_lines_of(server))]


def with_servers(path: Path, text: str, servers: Sequence[NewServer]) -> str:
    root, written_in = _parsed(path, text)
    section, line_end = root.mapping()["servers"], line_end_of(text)
    if written_in == "json":
        draft = JsonDraft(path, text)
        for server in servers:
            draft.add(("servers", server.name), server.settings)
        return draft.text
    if inline := re.search(r"""^[^#\n]*\bservers["']? *: *\{(?! *\})""", text, re.MULTILINE):
        members = "".join(f"{flow(one.name)}: {flow(one.settings)}, " for one in servers)
        edited = text[: inline.end()] + members + text[inline.end() :]
    else:
        opened = _SERVERS_LINE.sub(lambda one: one[1] if one[2] else one[0], text, count=1)
        edited = line_end.join(_appended(re.split("\r\n?|\n", opened), root, section, servers))
    _check_rest_is_kept(root, edited, servers)
    return edited


def _parsed(path: Path, text: str) -> tuple[Node, formats.Format]:
    return formats.parse(path, re.sub("\r\n?", "\n", text))


def _appended(
    lines: list[str], root: Node, section: Node, servers: Sequence[NewServer]
) -> list[str]:
    end = min((n.line - 1 for n in root.members() if n.line > section.line), default=len(lines))
    while end > section.line and re.fullmatch(r"\s*|#.*|\.\.\.", lines[end - 1]):
        end -= 1
    if members := section.members():
        first = lines[members[0].line - 1]
        block = block_of(servers, first[: len(first) - len(first.lstrip(" "))])
    else:
        block = block_of(servers)[1:]
    return [*lines[:end], *block, *(lines[end:] or [""])]


def _check_rest_is_kept(root: Node, edited: str, servers: Sequence[NewServer]) -> None:
    before = root.plain()
    try:
        after = _parsed(root.path, edited)[0].plain()
        for server in servers:
            del after["servers"][server.name]
    except (ConfigError, KeyError, TypeError):
        after = None
    if after != before | {"servers": before["servers"] or {}}:
        raise root.section("servers").error(
            "servers cannot be added to a file that is laid out like this",
            "Write `servers:` in YAML, with each server on lines of its own below it",
        )


def _lines_of(server: NewServer) -> Iterator[str]:
    yield f"{flow(server.name)}:  # From {', '.join(server.sources)}"
    for key, value in server.settings.items():
        if isinstance(value, dict) and value:
            yield f"  {key}:"
            yield from (f"    {flow(name)}: {flow(one)}" for name, one in value.items())
        else:
            yield f"  {key}: {flow(value)}"
    if server.shipped and not server.settings.keys() & {"known_as", "reads"}:
        effects = Counter(labels.effect for labels in server.shipped.tools.values())
        summary = ", ".join(f"{number} {effect}" for effect, number in effects.items())
        yield f"  known_as: {server.shipped.name}  # Shipped labels for its tools: {summary}"
