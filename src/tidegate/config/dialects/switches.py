"""Reads the lists, outside a server's own entry, with which clients switch servers off."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tidegate.config import formats
from tidegate.config.document import ConfigError, Node

_GEMINI_ENABLEMENT = "mcp-server-enablement.json"


class OffSwitch(NamedTuple):
    """One list of server names. Gemini compares them without case, and so does this."""

    path: Path
    names: frozenset[str]
    is_allowlist: bool = False
    """Whether it switches off the servers that it does not name."""

    def covers(self, name: str) -> bool:
        return (name.strip().lower() in self.names) != self.is_allowlist


def off_switches(root: Node, project: Path | None, environ: Mapping[str, str]) -> list[OffSwitch]:
    """Return the lists that hold for a file's servers in one project, or with no project, those that hold in all."""
    path = root.path.absolute()
    switches = list(_gemini_lists(root))
    if path.name == "settings.json":
        switches += _gemini_enablement(path.with_name(_GEMINI_ENABLEMENT))
    if path.parts[-2:] == (".gemini", "settings.json"):
        folder = Path(environ.get("GEMINI_CLI_HOME") or home_folder(environ), ".gemini")
        switches += _gemini_enablement(folder / _GEMINI_ENABLEMENT)
        for other in (folder, *([project / ".gemini"] if project else [])):
            switches += _gemini_lists(read_settings(other / path.name))
    elif path.name in (".claude.json", ".mcp.json"):
        switches += _claude_lists(root, project, environ)
    elif path.name == "mcp-config.json" or path.parent.name == ".github":
        for settings in copilot_settings(environ):
            switches.append(_switch(lookup(settings, "disabledMcpServers")))
    return [switch for switch in switches if switch.names or switch.is_allowlist]


def home_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def read_settings(path: Path) -> Node:
    """Read another of a client's files. One that is missing or unreadable is empty, as it is for the client."""
    with suppress(OSError, ConfigError):
        return formats.parse(path, formats.read_text(path))[0]
    return Node(path, 1, None, "null")


def lookup(node: Node, *keys: str) -> Node:
    """Return the value at these keys, or an empty one. In a client's file, any key could hold anything."""
    for key in keys:
        node = member(node, key) or Node(node.path, node.line, key, "null")
    return node


def members(node: Node | None) -> list[Node]:
    return node.members() if node and node.kind == "mapping" else []


def member(node: Node | None, key: str) -> Node | None:
    """Return a mapping's value for a key. Of two with one key, the later counts, as it does for the client."""
    return next((one for one in reversed(members(node)) if one.name == key), None)


def listed_names(node: Node) -> frozenset[str]:
    return frozenset(item.raw_text for item in node.children() if node.kind == "list" and item.raw_text)


def claude_settings(project: Path | None, environ: Mapping[str, str]) -> list[Node]:
    """Read Claude Code's settings: the user's first, and then the project's."""
    paths = [Path(environ.get("CLAUDE_CONFIG_DIR") or home_folder(environ) / ".claude", "settings.json")]
    paths += [project / ".claude" / name for name in ("settings.json", "settings.local.json") if project]
    return list(map(read_settings, paths))


def copilot_settings(environ: Mapping[str, str]) -> list[Node]:
    folder = Path(environ.get("COPILOT_HOME") or home_folder(environ) / ".copilot")
    return [read_settings(folder / name) for name in ("config.json", "settings.json")]


def _switch(names: Node, *, is_allowlist: bool = False) -> OffSwitch:
    return OffSwitch(names.path, frozenset(name.strip().lower() for name in listed_names(names)), is_allowlist)


def _gemini_lists(settings: Node) -> Iterator[OffSwitch]:
    yield _switch(lookup(settings, "mcp", "excluded"))
    if listed_names(allowed := lookup(settings, "mcp", "allowed")):
        yield _switch(allowed, is_allowlist=True)


def _gemini_enablement(path: Path) -> Iterator[OffSwitch]:
    states = read_settings(path)
    if states.kind == "mapping":
        off = (state.name.strip().lower() for state in states.members() if lookup(state, "enabled").raw_text == "false")
        yield OffSwitch(path, frozenset(off))
    elif path.exists():  # Gemini starts no server while it cannot read this file.
        yield OffSwitch(path, frozenset(), is_allowlist=True)


def _claude_lists(root: Node, project: Path | None, environ: Mapping[str, str]) -> Iterator[OffSwitch]:
    is_shared = root.path.name == ".mcp.json"
    folder = Path(environ.get("CLAUDE_CONFIG_DIR") or home_folder(environ))
    state = lookup(read_settings(folder / ".claude.json") if is_shared else root, "projects", str(project))
    yield _switch(lookup(state, "disabledMcpServers"))
    for settings in (state, *claude_settings(project, environ)):
        denied = (lookup(rule, "serverName").raw_text for rule in lookup(settings, "deniedMcpServers").children())
        yield OffSwitch(settings.path, frozenset(name.lower() for name in denied if name))
        if is_shared:
            yield _switch(lookup(settings, "disabledMcpjsonServers"))
