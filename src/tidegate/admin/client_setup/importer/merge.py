"""Plans an import: which of the clients' servers the config already has, which it gains, and which are skipped."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import ClientFile, ClientFiles, entry_key_path
from tidegate.admin.client_setup.importer import config_text
from tidegate.admin.client_setup.importer.config_text import ImportedServer
from tidegate.admin.client_setup.importer.secrets import SecretFiles
from tidegate.admin.client_setup.importer.translate import (
    PlaceholderTranslator,
    ServerSettings,
    launch_settings,
    translate_entry,
)
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config import formats
from tidegate.config.addresses import read_address
from tidegate.config.dialects.layout import ServerEntry
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing import KeyPath, files
from tidegate.config.editing.servers import add_servers
from tidegate.config.formats import read_text
from tidegate.config.loader import is_native_config, parse_config
from tidegate.config.locations import GatewayPaths
from tidegate.config.model import json_schema
from tidegate.config.variables import variable_names
from tidegate.core.hosts import GATEWAY_PORT
from tidegate.core.platform.files import PUBLIC_FILE

EntryLocation = tuple[Path, KeyPath]


class ServerFingerprint(NamedTuple):
    """What identifies a server: how it is launched or reached, and in which folder."""

    digest: str
    """A hash, since it covers secrets too: two accounts of one service are two servers."""
    cwd: str | None

    def matches(self, other: "ServerFingerprint") -> bool:
        """Whether both are the same server. A server with no `cwd` matches one with any."""
        folders = {self.cwd, other.cwd} - {None}
        return self.digest == other.digest and len(folders) < 2


class ImportPlan:
    """The planned import of clients' servers into one config. Nothing is written until `write`."""

    def __init__(self, gateway_paths: GatewayPaths, all_client_files: Iterable[ClientFiles]) -> None:
        self.gateway_paths = gateway_paths
        self.server_names: dict[EntryLocation, str] = {}
        """For each entry that is or will be in the config, its server's name there."""
        self.skipped: dict[EntryLocation, ConfigError] = {}
        """For each entry that stays with its client, the reason."""
        self.unset_variables: set[str] = set()
        self._store = SetupStore(gateway_paths.data)
        self._secrets = SecretFiles(gateway_paths.data / "secrets")
        self._content = files.read(gateway_paths.config)
        old = files.decode_text(gateway_paths.config, self._content)
        self.is_new_config = not old.strip()
        old = config_text.STARTER_CONFIG if self.is_new_config else old
        self._fingerprints = dict(self._fingerprint_servers(old))
        imports = {} if self.is_new_config else self._store.load_imports()
        self._imported_names = imports.get(str(gateway_paths.config), {})
        self._new_servers: dict[str, ImportedServer] = {}
        for client_files in all_client_files:
            for file in client_files.files:
                self._import_file(client_files.client, file)
        self.added = [
            replace(server, settings=self._secrets.extract(server.name, server.settings))
            for server in self._new_servers.values()
        ]
        self.text = add_servers(gateway_paths.config, old, self.added) if self.added else old
        self._load_config(self.text)

    @property
    def changes_config(self) -> bool:
        return self.is_new_config or bool(self.added)

    @property
    def has_servers(self) -> bool:
        return bool(self._fingerprints)

    @property
    def variables(self) -> set[str]:
        return variable_names(self.text)

    @property
    def secret_files(self) -> list[Path]:
        return list(self._secrets.pending)

    def missing_from(self, previous: GatewayPaths) -> list[str]:
        """Return the servers that were imported into a previous config and that this one lacks.

        If it is the same config, they were removed on purpose, so none is returned.
        """
        if previous == self.gateway_paths and not self.is_new_config:
            return []
        with suppress(ConfigError):
            names = SetupStore(previous.data).load_imports().get(str(previous.config), {})
            return sorted(set(names.values()) - self._fingerprints.keys())
        return []

    def write(self) -> None:
        """Write the secrets, the config and the record of imports. Raises if the config has changed since planning."""
        path = self.gateway_paths.config
        if self.changes_config:
            if files.read(path) != self._content:
                raise ConfigError(path, None, "the file has just changed", "Run the command again")
            files.check_writable(path)
            self._secrets.write()
            if self._content and not self.is_new_config:
                self._store.back_up(path, self._content)
            files.write(path, files.encode_keeping_bom(self._content, self.text), PUBLIC_FILE)
        if self.changes_config and config_text.SCHEMA_FILE in self.text:
            schema = json.dumps(json_schema(), indent=2) + "\n"
            files.write(path.with_name(config_text.SCHEMA_FILE), schema.encode(), PUBLIC_FILE)
        self._store.save_imports(path, self._imported_names)

    def _load_config(self, text: str) -> Node:
        """Validate a config's text, remember its servers, and return its root."""
        path = self.gateway_paths.config
        text = formats.decode(path, text.encode())
        root, file_format = formats.parse(path, text)
        if not is_native_config(root, file_format):
            remedy = "Name a tidegate.yaml with --config, or leave that out"
            raise root.error("this is a client's own file, which servers cannot be imported into", remedy)
        self._servers = parse_config(text, path, os.environ, defer_missing=True).servers
        return root

    def _fingerprint_servers(self, text: str) -> Iterable[tuple[str, ServerFingerprint | None]]:
        variables = PlaceholderTranslator(os.environ, self.gateway_paths.config.parent)
        for node in self._load_config(text).section("servers").members():
            fingerprint = None
            with suppress(ConfigError):  # With no fingerprint, the server matches no entry.
                launch = launch_settings(read_address(node, variables), node.get("env_file"), variables)
                fingerprint = fingerprint_server(launch if node.get("cwd") else launch | {"cwd": None})
            yield node.name, fingerprint

    def _import_file(self, client: ClientApp, file: ClientFile) -> None:
        ports = GATEWAY_PORT, self._store.load_port() or GATEWAY_PORT
        for entry in file.entries:
            location = file.path, entry_key_path(entry)
            try:
                if not gateway_entry.points_to_gateway(entry.node, ports):
                    self.server_names[location] = self._import_entry(client, entry, file.project)
                elif entry.node.name != gateway_entry.ENTRY_NAME:
                    raise entry.node.error("it is a Tidegate gateway", "Remove it if it is unused")
            except ConfigError as error:
                self.skipped[location] = error

    def _import_entry(self, client: ClientApp, entry: ServerEntry, project: Path | None) -> str:
        """Return the entry's name in the config, adding a server if it is new. Raises `ConfigError` to skip it."""
        translation = translate_entry(entry, project)
        settings, node = translation.settings, entry.node
        fingerprint = fingerprint_server(settings)
        # This key identifies the entry even after the user has edited its server in the config.
        import_key = f"{fingerprint.digest}:{fingerprint.cwd or ''}"
        duplicates = (name for name, other in self._fingerprints.items() if other and other.matches(fingerprint))
        previous_name = self._imported_names.get(import_key)
        name = previous_name if previous_name in self._fingerprints else next(duplicates, None)
        if name is None and previous_name:
            raise node.error(f"it was taken out of {self.gateway_paths.config.name}", "Add it there to have it guarded")
        if name is None:
            if settings.get("prefix") and settings["prefix"] in self._used_names():
                raise node.error("its `prefix` is taken", "Give it another, and connect again")
            name = self._unique_name(node.name, client)
            self._fingerprints[name] = fingerprint
            self._new_servers[name] = ImportedServer(name, settings, translation.preset)
            self.unset_variables.update(translation.unset_variables)
        if new := self._new_servers.get(name):
            new.settings = _merge_strictest(new.settings, settings)
            new.sources += [client.title] * (client.title not in new.sources)
        elif not previous_name and self._exposes_hidden_tools(name, settings):
            cause = f"it hides tools that `{name}` in {self.gateway_paths.config.name} shows"
            raise node.error(cause, "Hide them there too, and connect again")
        self._imported_names[import_key] = name
        return name

    def _exposes_hidden_tools(self, name: str, settings: ServerSettings) -> bool:
        """Whether the config's existing server shows a tool that these settings hide."""
        server, allowed = self._servers.get(name), settings.get("only_tools")
        if server is None:
            return False
        if allowed is not None and (server.only_tools is None or server.only_tools - set(allowed)):
            return True
        tools = settings.get("tools", {})
        return any(tool and tool.get("hide") and not server.hides(tool_name) for tool_name, tool in tools.items())

    def _used_names(self) -> set[str | None]:
        prefixes = [server.prefix for server in self._servers.values()]
        return {*self._fingerprints, *prefixes, *(new.settings.get("prefix") for new in self._new_servers.values())}

    def _unique_name(self, name: str, client: ClientApp) -> str:
        taken = self._used_names()
        numbered = (f"{name}-{client.name}-{number}" for number in count(2))
        candidates = chain([name, f"{name}-{client.name}"], numbered)
        return next(candidate for candidate in candidates if candidate not in taken)


def _merge_strictest(first: ServerSettings, other: ServerSettings) -> ServerSettings:
    """Merge two entries of the same server. A tool that either client hid from its model stays hidden."""
    merged = first | {key: value for key, value in other.items() if key not in (*first, "cwd")}
    if "only_tools" in first and "only_tools" in other:
        merged["only_tools"] = [name for name in first["only_tools"] if name in other["only_tools"]]
    for name, tool in other.get("tools", {}).items():
        merged["tools"] = merged["tools"] | {name: (tool or {}) | (merged["tools"].get(name) or {})}
    return merged


def fingerprint_server(settings: ServerSettings) -> ServerFingerprint:
    """Fingerprint a server's settings, ignoring differences of spelling such as `npx -y` or a trailing slash."""
    launch = {key: settings.get(key) for key in ("command", "args", "env", "env_file")}
    # Ignore a variable that is only passed on to the arguments: whether it is listed depends on the importing shell.
    env = (launch["env"] or {}).items()
    forwarded = {name for name, value in env if value in (f"${{{name}}}", f"${{{name}:-}}")}
    referenced = {name for name in forwarded if any(name in word for word in launch["args"] or ())}
    launch["env"] = {name: value for name, value in env if name not in referenced} or None
    launch["url"] = settings.get("url", "").rstrip("/")
    launch["headers"] = {name.lower(): value for name, value in settings.get("headers", {}).items()}
    if Path(settings.get("command", "")).name == "npx":
        launch["args"] = [word for word in launch["args"] or () if word not in ("-y", "--yes")]
    text = json.dumps(_inline_file_references(launch), sort_keys=True)
    return ServerFingerprint(sha256(text.encode()).hexdigest(), settings.get("cwd"))


def _inline_file_references(value: Any) -> Any:
    """Replace each `${file:…}` with the file's content, so that an extracted secret still matches its original."""
    if isinstance(value, dict):
        return {key: _inline_file_references(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inline_file_references, value))
    return value and re.sub(r"\$\{file:([^}]*)\}", _read_referenced_file, value).replace(":-}", "}")


def _read_referenced_file(reference: re.Match[str]) -> str:
    with suppress(OSError, ConfigError):
        return read_text(Path(reference[1])).rstrip("\n")
    return reference[0]
