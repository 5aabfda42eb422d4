"""The model that all apps' rules are read into, and the helpers for reading them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.catalog.public_names import SEPARATOR, public_name, stems_for_budget
from tidegate.config.app_rules import EVERY_SERVER, Decision, HiddenServer
from tidegate.config.dialects.switches import member
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing import Editor, KeyPath, editor_for, files
from tidegate.config.presets import NAMES, load_preset
from tidegate.config.servers import ServerConfig

Action = Decision | Literal["allow", "hook"]

_FRONT_MATTER = re.compile(r"\A\ufeff?---\s*$(.*?)^---", re.MULTILINE | re.DOTALL)
_MAX_AGENT_FILES = 1000


@dataclass(eq=False)
class Source:
    """A server, under the name by which an app's rules know it."""

    name: str
    config: ServerConfig | None
    """None for the gateway's own entry. Its rules matter behind a search, where the app cannot apply them."""
    max_name: int
    is_own: bool = False
    """Whether the app had it, as opposed to another app."""
    project: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """What its entry in the app said."""
    path: Path | None = None
    """The file that has or had the entry."""
    foreign_stems: frozenset[str] = frozenset()
    """What the public names of servers with other prefixes begin with. A pattern for its tools must not."""

    @property
    def server(self) -> str:
        return self.config.name if self.config else EVERY_SERVER

    @property
    def safe_name(self) -> str:
        """Its name as most apps put it in front of a tool's."""
        return re.sub("[^A-Za-z0-9_-]", "_", self.name)

    @property
    def known_tools(self) -> list[str]:
        """The tools that its shipped labels name."""
        preset = self.config and self.config.known_as
        return list(load_preset(preset).tools) if preset and preset in NAMES else []

    def public_names(self, tool: str) -> list[str]:
        """Return a tool's public name, or patterns for those of a pattern's tools. There may be none."""
        if self.config is None:
            return [tool]
        prefix, tools = self.config.prefix, self.config.tools
        if not is_pattern(tool):
            return [(tool in tools and tools[tool].alias) or public_name(prefix, tool, self.max_name)]
        if not prefix:  # The pattern would take in the other servers' tools too.
            return []
        # A long name gets the short stem and a digest, so it can match only a pattern with an open end.
        stems = stems_for_budget(prefix, self.max_name)[: 2 if tool.endswith("*") else 1]
        return [stem + SEPARATOR + tool for stem in dict.fromkeys(stems) if stem not in self.foreign_stems]


@dataclass
class Rule:
    """One decision of the user's, about some tools of one server."""

    source: Source
    tool: str
    """A name or a pattern, without the server's part."""
    action: Action
    place: str
    """Where the user wrote it."""
    additions: list[Addition] | None = None
    """What says the same under the new names. None if the app cannot say it, and empty if it needs nothing."""
    folder: Path | None = None
    is_conditional: bool = False
    """Whether it holds only in cases that the gateway cannot tell, such as for one agent."""
    is_exception: bool = False
    """Whether it is an allow without which the tools would be gone, and not only asked about."""
    is_for_all: bool = False
    """Whether the app applies it to every tool of the gateway's entry, and so also to `call_tools`."""
    is_likely_unused: bool = False
    """Whether it is probably meant for one of the app's own tools, and so deserves no note."""


@dataclass
class Blanket:
    """A setting of the gateway's entry that allows all its tools, as these servers' own entries did."""

    key: str
    value: Any
    sources: list[Source]
    is_item: bool = False


@dataclass
class Survey:
    """What an app's module is given, and what it finds."""

    client: ClientApp
    sources: list[Source]
    folders: list[Path]
    """The projects whose settings are to be read."""
    entry_files: list[Path]
    """The files that have the gateway's entry, or will have it."""
    is_tracked: Callable[[Path], bool]
    """Whether git tracks a project's file, and the user has not consented to changing it."""
    hidden: list[HiddenServer]
    rules: list[Rule] = field(default_factory=list)
    """A later rule overrides an earlier one."""
    settings: list[Addition] = field(default_factory=list)
    """Settings that are about no tool."""
    blanket: Blanket | None = None
    offers_no_others: bool = False
    """Whether the app has a list of the only servers that it may start."""
    titles_name_servers: bool = False
    only_gateway_asks: bool = False
    waiver: list[Addition] = field(default_factory=list)
    """What stops the app asking about the gateway's tools, except by a rule. It is made only with consent."""

    def __post_init__(self) -> None:
        stems = {
            one.config.prefix: stems_for_budget(one.config.prefix, one.max_name) for one in self.offered if one.config
        }
        for source in self.sources:
            others = (pair for prefix, pair in stems.items() if source.config and prefix != source.config.prefix)
            source.foreign_stems = frozenset(stem for pair in others for stem in pair)

    def sources_in(self, folder: Path | None) -> list[Source]:
        """Return the servers that the settings of one project, or the user-wide ones, can be about."""
        return [
            source
            for source in self.sources
            if not {HiddenServer(source.server), HiddenServer(source.server, str(folder) if folder else None)}
            & {*self.hidden}
            and not (folder and source.project and not _are_nested(folder, source.project))
        ]

    @property
    def offered(self) -> list[Source]:
        return [source for source in self.sources_in(None) if source.config]

    @property
    def blanket_additions(self) -> list[Addition]:
        blanket = self.blanket
        return self.in_entry((blanket.key,), blanket.value, is_item=blanket.is_item) if blanket else []

    def switch_off(self, is_off: Callable[[str], bool], folder: Path | None = None) -> None:
        """Hide the servers that the app has switched off by name."""
        off = (source for source in self.sources_in(folder) if source.config and is_off(source.name))
        self.hidden += [HiddenServer(source.server, str(folder) if folder else None) for source in off]

    def keep(self, source: Source, place: str, folder: Path | None = None) -> None:
        """Report a rule that only the app can apply, and only under the server's own name."""
        self.rules.append(Rule(source, "*", "hook", place, None, folder, is_conditional=True))

    def in_entry(self, keys: KeyPath, value: Any, *, is_item: bool = False) -> list[Addition]:
        entry = self.client.section, ENTRY_NAME
        return [Addition(str(path), (*entry, *keys), value, is_item) for path in self.entry_files]

    def has_own_names(self, source: Source, *keys: str) -> bool:
        """Whether a setting of the gateway's entry can name the server's tools, and no others that differ in `keys`.

        That entry serves all projects, and two projects' servers may have one prefix.
        """
        if not source.config or (source.project and not source.config.project):
            return False
        namesakes = (one for one in self.offered if one.config and one.config.prefix == source.config.prefix)
        return all(one.settings.get(key) == source.settings.get(key) for one in namesakes for key in keys)

    def read(self, user_wide: Iterable[Path], *in_project: str) -> Iterator[tuple[Editor, Path | None]]:
        """Yield each settings file that exists, with its project. A server that an unreadable one names is kept."""
        paths: list[tuple[Path, Path | None]] = [(path, None) for path in user_wide]
        paths += [(folder / name, folder) for folder in self.folders for name in in_project]
        seen = set()
        for path, folder in paths:
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            content = None
            try:
                if (content := files.read(path)) is not None:
                    yield editor_for(path, content), folder
            except ConfigError as error:
                for source in self.sources_in(folder):
                    if content is None or source.name.encode() in content.replace(b"\0", b""):
                        self.keep(source, f"{error.place} ({error.cause})", folder)

    def keep_those_of_agents(self, user_wide: Iterable[Path], in_project: Iterable[str], pattern: str) -> None:
        """Keep each server that the front matter of an agent's Markdown file names. `{}` in `pattern` is its name."""
        folders: list[tuple[Path, Path | None]] = [(path, None) for path in user_wide]
        folders += [(folder / name, folder) for name in in_project for folder in self.folders]
        for agents, folder in folders:
            for path in sorted(agents.rglob("*.md"))[:_MAX_AGENT_FILES] if os.path.isdir(agents) else ():  # noqa: PTH112
                front = _FRONT_MATTER.search(text_of(path))
                for source in self.sources_in(folder):
                    if front and re.search(pattern.format(source.safe_name), front[1], re.MULTILINE):
                        self.keep(source, str(path), folder)


def find(editor: Editor, *keys: str) -> Node | None:
    """Return the node at these keys, or None if it is missing or anything on the way is not a mapping."""
    node: Node | None = editor.root
    for key in keys:
        node = member(node, key)
    return node


def strings(node: Node | None) -> list[Node]:
    return [item for item in node.items() if item.kind == "string"] if node and node.kind == "list" else []


def place_of(node: Node) -> str:
    return f"{node.path}:{node.line}"


def text_of(path: Path) -> str:
    try:
        return (files.read(path) or b"").decode(errors="replace")
    except ConfigError:
        return ""


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


def tails(pattern: str, start: str) -> list[str]:
    """Return patterns for what must follow `start` in a name that matches a pattern."""
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in start:
        rests |= {rest[1:] for rest in rests if rest.startswith("*")}
        starred = {rest for rest in rests if rest.startswith("*")}
        rests = starred | {rest[1:] for rest in rests - starred if rest[:1] in (character, "?")}
    return ["*"] if "*" in rests else sorted(rests - {""})


def translate_pattern(source: Source, pattern: str, old: str, new: str) -> Iterator[tuple[str, list[str] | None, bool]]:
    """Translate a pattern for whole tool names, which began with `old` and will begin with `new` and a public name.

    For each pattern of the server's tools that it covers, yield that, the patterns to add or None if there can be
    none, and whether it covers all the gateway's tools.
    """
    is_for_all = tails(pattern, new) == ["*"]
    for tool in tails(pattern, old):
        if ":" in tool:  # What is left of a pattern for the server's name.
            continue
        names = source.public_names(tool)
        missing = [new + name for name in names if tool not in tails(pattern, new + name.removesuffix(tool))]
        yield tool, [] if is_for_all else missing if names else None, is_for_all


def _are_nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
