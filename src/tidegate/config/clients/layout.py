"""Where in a client's file the servers are, and which dialect they are written in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tidegate.config.document import Node, by_name
from tidegate.config.variables import Bare, Variables

SERVER_SECTIONS = ("servers", "mcpServers", "mcp_servers", "context_servers")
ROOT_KEYS = (*SERVER_SECTIONS, "mcp", "projects")

_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed")
_GEMINI_KEYS = ("httpUrl", "trust", "includeTools", "excludeTools")
_NOT_GEMINI_FILES = (
    *("mcp.json", ".mcp.json", ".claude.json", "managed-mcp.json"),
    *("claude_desktop_config.json", "mcp_config.json"),
)


@dataclass(frozen=True)
class Entry:
    node: Node
    variables: Variables
    switched_off: bool = False
    """By a list elsewhere in the file."""


def find_entries(root: Node, environ: Mapping[str, str], notes: list[str]) -> list[Entry]:
    # VS Code's settings.json nests its MCP config, and Gemini keeps its switches there.
    nested = _mapping_under(root, "mcp")
    sections = [*map(root.section, SERVER_SECTIONS), nested.section("servers")]
    sections.append(root.section("mcp.servers"))
    nodes = by_name(node for section in sections for node in section.members())
    variables = Variables(
        environ,
        _workspace(root.path.absolute(), environ),
        _bare_variables(root),
        {node.spelling: declared for declared, node in _inputs(root, nested)},
    )
    entries = {name: Entry(node, replace(variables)) for name, node in nodes.items()}

    switched_off = _names(nested, "excluded")
    if nested.listed("allowed"):
        switched_off |= entries.keys() - _names(nested, "allowed")
    if project := _claude_project(root, bool(entries), notes):
        switched_off |= _names(project, "disabledMcpServers")
        for name, node in project.section("mcpServers").mapping().items():
            entries[name] = Entry(node, replace(variables, folder=Path(project.name).absolute()))

    if not entries and not any(section.kind == "mapping" for section in sections):
        raise root.error(
            "the file lists no MCP servers",
            f"Put them under one of {', '.join(SERVER_SECTIONS)}, or give another file",
        )
    return [replace(entry, switched_off=name in switched_off) for name, entry in entries.items()]


def _mapping_under(node: Node, key: str) -> Node:
    """For a key that, in an unknown client's settings, could hold anything."""
    found = node.section(key)
    return found if found.kind == "mapping" else Node(node.path, node.line, key, "null")


def _names(node: Node, key: str) -> set[str]:
    return {item.scalar() for item in node.listed(key)}


def _inputs(*parents: Node) -> Iterator[tuple[Node, Node]]:
    for parent in parents:
        for declared in parent.section("inputs").children():
            if declared.kind == "mapping" and (input_id := declared.get("id")):
                yield declared, input_id


def _workspace(path: Path, environ: Mapping[str, str]) -> Path:
    """The project that a file belongs to. A user-wide file serves the one that is open: ours."""
    home = Path(environ.get("HOME") or Path.home())
    folder = path.parent
    if folder.name in _PROJECT_FOLDERS and folder.parent != home:
        return folder.parent
    user_wide = (*_PROJECT_FOLDERS, ".codeium", ".copilot", ".config", "Library")
    if path.name == ".claude.json" or any(folder.is_relative_to(home / name) for name in user_wide):
        return Path.cwd()
    return folder


def _bare_variables(root: Node) -> Bare:
    """Only Gemini CLI expands `$NAME`, and its file has the same shape as most others."""
    entries = root.section("mcpServers").members()
    if not entries or root.path.name in _NOT_GEMINI_FILES:
        return Bare.NOWHERE
    is_gemini = (
        root.path.name == "settings.json"
        or root.path.absolute().parent.name == ".gemini"
        or any(member.key in _GEMINI_KEYS for entry in entries for member in entry.children())
    )
    return Bare.EVERYWHERE if is_gemini else Bare.AS_WHOLE_ENV_VALUE


def _claude_project(root: Node, has_servers: bool, notes: list[str]) -> Node | None:
    """The project of `~/.claude.json` that we were started in, else the only one with servers."""
    projects = [
        node for node in _mapping_under(root, "projects").members() if node.kind == "mapping"
    ]
    equipped = [node for node in projects if _mapping_under(node, "mcpServers").members()]
    here = Path.cwd()
    around = [node for node in projects if node.name and here.is_relative_to(node.name)]
    chosen = max(around, key=lambda node: (node in equipped, len(node.name)), default=None)
    if not has_servers and equipped and chosen not in equipped:
        if len(equipped) > 1:
            raise equipped[0].error(
                f"every server here belongs to one of {len(equipped)} projects",
                f"Start the gateway in that project's folder, such as {equipped[0].name}",
            )
        chosen = equipped[0]
    notes.extend(
        node.note(f"skipped the servers of project {node.name}. Start there to serve them")
        for node in equipped
        if node is not chosen
    )
    return chosen
