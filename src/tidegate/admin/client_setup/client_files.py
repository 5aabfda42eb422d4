"""Reads the server entries in a client's config files."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tidegate.admin.client_setup.registry import CLIENTS, ClientApp
from tidegate.config.dialects.layout import ServerEntry, all_entries
from tidegate.config.document import ConfigError
from tidegate.config.editing import Editor, KeyPath, editor_for, files

_CLAUDE_SETTINGS = "settings.json", "settings.local.json"


@dataclass(frozen=True)
class ClientFile:
    """One parsed config file of a client."""

    editor: Editor
    entries: list[ServerEntry]
    project: Path | None
    """The project's folder, or None for a user-wide file."""

    @property
    def path(self) -> Path:
        return self.editor.path


@dataclass
class ClientFiles:
    """A client's user-wide files and its file in the current project, with an error for each unreadable one."""

    client: ClientApp
    files: list[ClientFile] = field(default_factory=list)
    errors: dict[Path, ConfigError] = field(default_factory=dict)


def entry_key_path(entry: ServerEntry) -> KeyPath:
    return *entry.section, entry.node.name


def read_all_client_files() -> list[ClientFiles]:
    """Read the files of every client that has any on this machine."""
    return [found for found in map(read_client_files, CLIENTS) if found.files or found.errors]


def read_client_files(client: ClientApp) -> ClientFiles:
    """Read a client's files. A project's file counts only if it has servers."""
    client_files, user_file = ClientFiles(client), client.user_file()
    user_files = [user_file.with_name(name) for name in client.sibling_files] or [user_file]
    candidates: dict[Path, Path | None] = dict.fromkeys(user_files)
    for path in (Path.cwd() / name for name in client.project_files):
        if os.path.realpath(path) != os.path.realpath(user_file):
            candidates[path] = Path.cwd()
    for path, project in candidates.items():
        try:
            file = read_client_file(client, path, project)
        except ConfigError as error:
            client_files.errors[path] = error
        else:
            if file and project and client.name == "claude-code":
                file = _mark_disabled_servers(file, user_file)
            if file and (file.entries or not project):
                client_files.files.append(file)
    return client_files


def read_client_file(client: ClientApp, path: Path, project: Path | None = None) -> ClientFile | None:
    """Read one file, or return None if it does not exist. Raises `ConfigError` if it is unreadable."""
    if (content := files.read(path)) is None:
        return None
    editor = editor_for(path, content)
    # This client ignores the sections that other clients use.
    sections = (client.section,), ("projects",), ("mcp",), ("mcp.servers",)
    entries = [entry for entry in all_entries(editor.root, os.environ) if entry.section[:1] in sections]
    for entry in entries:
        try:
            entry.node.to_python()
        except RecursionError:
            raise entry.node.error("the entry is nested too deeply", "Flatten it") from None
    return ClientFile(editor, entries, project)


def _mark_disabled_servers(file: ClientFile, user_file: Path) -> ClientFile:
    """Mark the project's servers that the user has rejected in Claude Code, which records that in other files."""
    key, disabled = "disabledMcpjsonServers", []
    key_paths: dict[Path, KeyPath] = {user_file: ("projects", str(file.project), key)}
    key_paths |= {file.path.with_name(".claude") / name: (key,) for name in _CLAUDE_SETTINGS}
    for path, keys in key_paths.items():
        with suppress(ConfigError):
            names = editor_for(path, files.read(path)).find(keys)
            disabled += [name.raw_text for name in names.items()] if names else []
    entries = [replace(entry, is_disabled=entry.node.name in disabled) for entry in file.entries]
    return replace(file, entries=entries)
