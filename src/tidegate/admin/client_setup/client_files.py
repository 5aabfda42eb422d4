"""Reads the server entries in a client's config files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tidegate.admin.client_setup.gateway_entry import points_to_gateway
from tidegate.admin.client_setup.projects import current_projects
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import CLIENTS, ClientApp
from tidegate.admin.client_setup.trust import ProjectTrust
from tidegate.config.dialects.entries import is_disabled
from tidegate.config.dialects.layout import ServerEntry, all_entries
from tidegate.config.document import ConfigError
from tidegate.config.editing import Editor, KeyPath, editor_for, files

EntryLocation = tuple[Path, KeyPath]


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

    @property
    def live_entries(self) -> list[ServerEntry]:
        """The entries that the client starts, apart from any that lead to a gateway."""
        return [entry for entry in self.entries if not is_off(entry) and not points_to_gateway(entry.node, ())]

    def project_of(self, entry: ServerEntry) -> Path | None:
        """Return the project that has an entry. Claude Code keeps projects' entries in its user-wide file too."""
        is_listed = entry.section[:1] == ("projects",)
        return Path(os.path.realpath(entry.variables.folder)) if is_listed else self.project


@dataclass
class ClientFiles:
    """A client's user-wide files and those of the current project, with an error for each unreadable one."""

    client: ClientApp
    files: list[ClientFile] = field(default_factory=list)
    """A later file overrides an earlier one."""
    errors: dict[Path, ConfigError] = field(default_factory=dict)
    elsewhere: list[ClientFile] = field(default_factory=list)
    """The files of the other projects that the client remembers. They are not imported."""


def entry_key_path(entry: ServerEntry) -> KeyPath:
    return *entry.section, entry.node.name


def location_of(entry: ServerEntry) -> EntryLocation:
    return entry.node.path, entry_key_path(entry)


def is_off(entry: ServerEntry) -> bool:
    """Whether an entry is switched off. One whose switch cannot be read counts as on."""
    with suppress(ConfigError):
        return is_disabled(entry)
    return False


def read_all_client_files() -> list[ClientFiles]:
    """Read the files of every client that has any on this machine."""
    return [found for found in map(read_client_files, CLIENTS) if found.files or found.errors]


def read_client_files(client: ClientApp) -> ClientFiles:
    """Read a client's files. A project's file counts only if it has servers."""
    found = ClientFiles(client)
    for path in client.user_files():
        found.files += _read_or_note(client, path, None, found.errors)
    user_file = client.user_file()
    root = next((file.editor.root for file in found.files if file.path == user_file), None)
    trust, current = ProjectTrust(client, root), current_projects()
    for project in dict.fromkeys([*current, *trust.known_projects()]):
        errors, destination = (found.errors, found.files) if project in current else ({}, found.elsewhere)
        for path in _project_paths(client, project):
            destination += [_with_trust(file, project, trust) for file in _read_or_note(client, path, project, errors)]
    return found


def read_client_file(client: ClientApp, path: Path, project: Path | None = None) -> ClientFile | None:
    """Read one file, or return None if it does not exist. Raises `ConfigError` if it is unreadable."""
    content = files.read(path)
    return None if content is None else _parse(client, path, content, project)


def removed_entries(client: ClientApp, store: SetupStore) -> Iterator[ClientFile]:
    """Yield, for each edit that connected the client, the file as it was, with only the entries that were removed."""
    setup = store.load_setup(client.name)
    for edit in setup.edits if setup else ():
        path, removed = Path(edit.path), set(map(tuple, edit.removed))
        with suppress(ConfigError):
            if edit.before and (content := files.read(store.backup_folder / edit.before)):
                file = _parse(client, path, content, project_of_file(client, path))
                yield replace(file, entries=[entry for entry in file.entries if entry_key_path(entry) in removed])


def _parse(client: ClientApp, path: Path, content: bytes, project: Path | None) -> ClientFile:
    editor = editor_for(path, content)
    # This client ignores the sections that other clients use.
    sections = (client.section,), ("projects",), ("mcp",), ("mcp.servers",), ()
    entries = [entry for entry in all_entries(editor.root, os.environ, project) if entry.section[:1] in sections]
    for entry in entries:
        try:
            entry.node.to_python()
        except RecursionError:
            raise entry.node.error("the entry is nested too deeply", "Flatten it") from None
    return ClientFile(editor, entries, project)


def _read_or_note(
    client: ClientApp, path: Path, project: Path | None, errors: dict[Path, ConfigError]
) -> list[ClientFile]:
    try:
        file = read_client_file(client, path, project)
    except ConfigError as error:
        errors[path] = error
        return []
    return [file] if file and (file.entries or not project) else []


def _project_paths(client: ClientApp, project: Path) -> list[Path]:
    """Return the paths of a project's files. In the home folder, those of the user-wide files are not among them."""
    user_wide = set(map(os.path.realpath, client.user_files()))
    return [project / name for name in client.project_files if os.path.realpath(project / name) not in user_wide]


def project_of_file(client: ClientApp, path: Path) -> Path | None:
    names = sorted(client.project_files, key=len, reverse=True)
    project = next((path.parents[name.count("/")] for name in names if str(path).endswith(f"/{name}")), None)
    return project if project and path in _project_paths(client, project) else None


def _with_trust(file: ClientFile, project: Path, trust: ProjectTrust) -> ClientFile:
    entries = [replace(entry, distrust=trust.refusal(project, entry.node.name)) for entry in file.entries]
    return replace(file, entries=entries)
