"""Gives the servers that the first release imported their projects and their own names.

That release wrote a project's folder as `cwd`, merged entries across projects, and renamed a second `db` to
`db-gemini`. Its backups of the clients' files say where each entry came from, and its record of imports says which
server each became.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tidegate.admin.client_setup.client_files import removed_entries
from tidegate.admin.client_setup.importer.fingerprint import ImportSource, launch_fingerprint
from tidegate.admin.client_setup.importer.merge import first_free_name
from tidegate.admin.client_setup.importer.translate import ServerSettings, configured_launch, entry_settings
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import CLIENTS
from tidegate.config import formats
from tidegate.config.dialects.switches import lookup, read_settings
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing import files
from tidegate.config.editing.editor import normalize_newlines
from tidegate.config.editing.labels import with_values
from tidegate.config.editing.servers import NewServer, add_servers
from tidegate.config.loader import parse_config
from tidegate.config.locations import GatewayPaths


class _Origin(NamedTuple):
    """An entry that was moved out of a client's file."""

    source: ImportSource
    settings: ServerSettings
    cwd: str
    """The `cwd` that the first release wrote for it, if any."""


def add_projects(paths: GatewayPaths) -> None:
    """Edit the config and the record of imports. The config is backed up, and changes only if the result is valid."""
    store, content = SetupStore(paths.data), files.read(paths.config)
    imports = store.load_imports().get(str(paths.config), {})
    if content is None or not (old_keys := {key: name for key, name in imports.items() if not ImportSource.parse(key)}):
        return
    upgrade = _ConfigUpgrade(paths.config, text := files.decode_text(paths.config, content), store)
    imports |= upgrade.apply(_find_origins(store, old_keys))
    if upgrade.text != text:
        parse_config(normalize_newlines(upgrade.text), paths.config, os.environ, defer_missing=True)
        files.check_writable(paths.config)
        store.back_up(paths.config, content)
        files.write(paths.config, files.encode_keeping_bom(content, upgrade.text))
    store.save_imports(paths.config, imports)


def _find_origins(store: SetupStore, old_keys: Mapping[str, str]) -> dict[str, list[_Origin]]:
    """Return, by server, the entries that it was made from."""
    origins = defaultdict(list)
    for client in CLIENTS:
        for file, entry in ((one, entry) for one in removed_entries(client, store) for entry in one.entries):
            project = file.project_of(entry)
            with suppress(ConfigError):
                settings = entry_settings(entry, entry.variables.folder if project else None)
                # A project in the home folder would hold every other, so its servers stay user-wide.
                project = None if project and Path.home().is_relative_to(project) else project
                source = ImportSource.of(client.name, entry.node.name, project, settings)
                is_project_command = file.project_of(entry) and "command" in settings
                cwd = settings.get("cwd", str(entry.variables.folder) if is_project_command else "")
                if key := next(_matching_keys(source, cwd, old_keys), None):
                    origins[old_keys[key]].append(_Origin(source, settings, key.partition(":")[2]))
    return origins


def _matching_keys(source: ImportSource, cwd: str, old_keys: Mapping[str, str]) -> Iterator[str]:
    digest = source.launch.partition(":")[0]
    # A project whose folder was missing got no `cwd`.
    yield from (key for key in (f"{digest}:{cwd}", f"{digest}:") if key in old_keys)
    # The digest of a shell script depends on which variables were set, so the name has to do.
    name = re.compile(rf"{re.escape(source.name)}(-{source.client}(-\d+)?)?")
    yield from (key for key, server in old_keys.items() if cwd and key.endswith(f":{cwd}") and name.fullmatch(server))


class _ConfigUpgrade:
    def __init__(self, path: Path, text: str, store: SetupStore) -> None:
        self.text, self._path = text, path
        self._root = formats.parse(path, normalize_newlines(text))[0]
        self._lines = normalize_newlines(text).split("\n")
        self._nodes = self._root.section("servers").mapping()
        servers = parse_config(normalize_newlines(text), path, os.environ, defer_missing=True).servers
        self._places = {name: (str(server.project or ""), server.prefix) for name, server in servers.items()}
        backups = (one for one in store.backup_folder.glob("*.backup") if f"-{path.name}." in one.name)
        self._in_backups = {node.name for one in backups for node in lookup(read_settings(one), "servers").children()}

    def apply(self, origins: Mapping[str, list[_Origin]]) -> dict[str, str]:
        """Edit the text, and return the records that say which server each entry is."""
        records = {origin.source.key: name for name, own in origins.items() for origin in own}
        # Projects go first, since each frees a name that a user-wide server may have wanted.
        for name, own in sorted(origins.items(), key=lambda item: not all(one.source.project for one in item[1])):
            if (node := self._nodes.get(name)) and self._is_as_imported(node, own):
                records |= self._upgrade_server(node, own)
        return records

    def _is_as_imported(self, node: Node, origins: list[_Origin]) -> bool:
        """Whether an import wrote the server, and the user has not pointed it elsewhere since."""
        if node.name in self._in_backups and "# From " not in self._lines[node.line - 1]:
            return False
        with suppress(ConfigError):
            launch = configured_launch(node, None)
            has_same_address = _address(launch) == _address(origins[0].settings)
            return has_same_address and not node.get("project") and launch.get("cwd", "") in {o.cwd for o in origins}
        return False

    def _upgrade_server(self, node: Node, origins: list[_Origin]) -> dict[str, str]:
        by_project: dict[str, list[_Origin]] = defaultdict(list)
        for origin in origins:
            by_project[origin.source.project].append(origin)
        if user_wide := by_project.get(""):
            values = self._settings(node, node.name, user_wide)
            if node.get("cwd") and not any(origin.cwd for origin in user_wide):
                values["cwd"] = "${workspaceFolder}"  # It had the folder of a project's entry that it was merged with.
            self._set(node.name, values)
            return {}
        first, *others = by_project.values()
        if others and self._root.find("access"):  # Its rules name the server, and would not cover a copy.
            return {}
        self._set(node.name, self._settings(node, node.name, first))
        records: dict[str, str] = {}
        for own in others:
            name = first_free_name(own[0].source.name, Path(own[0].source.project).name, self._places)
            settings = {key: member.to_json() for key, member in node.mapping().items() if key != "cwd"}
            self.text = add_servers(
                self._path, self.text, [NewServer(name, settings | self._settings(node, name, own))]
            )
            records |= {origin.source.key: name for origin in own}
        return records

    def _settings(self, node: Node, name: str, origins: list[_Origin]) -> ServerSettings:
        """Return the keys that a server lacks for these entries, which are of one project or all user-wide."""
        project, own_name = origins[0].source.project, origins[0].source.name
        values: ServerSettings = {"project": project} if project else {}
        is_renamed = not node.get("prefix") and all(origin.source.name != name for origin in origins)
        if is_renamed and (project, own_name) not in self._places.values():
            values["prefix"] = own_name
        self._places[name] = project, values.get("prefix", self._places[node.name][1] if node.get("prefix") else name)
        # The first release left out a timeout that was equal to its default.
        timeouts = {origin.settings.get("timeout") for origin in origins}
        return values | ({"timeout": "60s"} if timeouts == {"60s"} and not node.get("timeout") else {})

    def _set(self, name: str, values: ServerSettings) -> None:
        self.text = with_values(self._path, self.text, ("servers", name), values)


def _address(settings: ServerSettings) -> str:
    return launch_fingerprint({key: settings[key] for key in ("command", "url") if key in settings})
