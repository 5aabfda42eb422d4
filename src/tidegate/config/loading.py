"""From a path to a Config: decides whose file it is, then reads it that way."""

import os
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from tidegate.config import formats
from tidegate.config.auth.section import KEYS as AUTH_KEYS
from tidegate.config.clients.entries import read_client_server, reason_to_skip
from tidegate.config.clients.layout import ROOT_KEYS, find_entries
from tidegate.config.document import ConfigError, Lacking, Node, unreadable
from tidegate.config.locations import FILE_NAME, connected_pointer, users_config
from tidegate.config.lock import lock_path, with_lock
from tidegate.config.model import Command, Config, ServerConfig
from tidegate.config.servers import check_names, read_server, read_tools
from tidegate.config.settings import SETTINGS, with_settings
from tidegate.config.variables import Variables


def load_config(
    path: Path, environ: Mapping[str, str] = os.environ, *, is_patient: bool = False
) -> Config:
    """With `is_patient`, a server that lacks a variable or a file fails alone, when it starts."""
    try:
        text = formats.read_text(path)
    except OSError as error:
        raise unreadable(path, error) from None
    return config_in(text, path, environ, is_patient=is_patient)


def config_in(text: str, path: Path, environ: Mapping[str, str], *, is_patient: bool) -> Config:
    root, written_in = formats.parse(path, text)
    variables = Variables(environ, path.absolute().parent)
    if is_tidegates_own(root, written_in):
        config = with_settings(_read_own(root, variables, is_patient), root, variables)
    else:
        config = with_settings(_read_clients(root, environ), _own_settings_in(root), variables)
    digest = sha256(text.encode(errors="replace")).hexdigest()
    files = frozenset(variables.files).union(*(one.files for one in config.servers.values()))
    servers = {name: _hiding(files, server) for name, server in config.servers.items()}
    return with_lock(replace(config, servers=servers, digest=digest, files=files))


def _hiding(files: frozenset[Path], server: ServerConfig) -> ServerConfig:
    if not (isinstance(command := server.address, Command) and command.sandbox):
        return server
    sandbox = replace(command.sandbox, secret_files=files)
    return replace(server, address=replace(command, sandbox=sandbox))


class OwnFiles(NamedTuple):
    data: Path
    paths: frozenset[Path]
    """The data folder, and all else that says what a gateway does or holds its secrets."""


def own_files(config: Config, data: Path) -> OwnFiles:
    paths = {data, connected_pointer().parent, users_config(), *config.files}
    if config.path:
        paths |= {config.path, lock_path(config.path)}
    if config.audit.checkpoints:
        paths.add(config.audit.checkpoints)
    return OwnFiles(data.absolute(), frozenset(path.absolute() for path in paths))


def is_tidegates_own(root: Node, written_in: formats.Format) -> bool:
    keys = {member.name for member in root.members()}
    if "servers" not in keys and not keys.isdisjoint(ROOT_KEYS):
        return False
    if written_in == "yaml" or root.path.stem == "tidegate":
        return True
    # VS Code says `servers` too.
    has_settings = not keys.isdisjoint(SETTINGS)
    return "servers" in keys and has_settings and "inputs" not in keys


def _read_own(root: Node, variables: Variables, is_patient: bool) -> Config:
    root.allow_only(("servers", *SETTINGS))
    if "servers" not in root.mapping():
        raise root.error("the file has no `servers`", "Add that key, with a server under it")
    servers: dict[str, ServerConfig] = {}
    notes: list[str] = []
    for entry in root.section("servers").mapping().values():
        try:
            server = read_server(entry, replace(variables))
        except Lacking as error:
            if not is_patient:
                raise
            # It stays in the config, since rules may name it and its tools.
            stand_in = Command("", obstacle=str(error).removesuffix("."))
            tools = read_tools(entry.section("tools"), replace(variables))
            server = ServerConfig(entry.name, stand_in, entry.name, tools=tools)
        _admit(entry, server, servers, notes)
    return Config(servers, root.path.absolute(), notes=tuple(notes))


def _read_clients(root: Node, environ: Mapping[str, str]) -> Config:
    # A client's config pasted into tidegate.yaml is read in its dialect, but held to our rules.
    is_strict = root.path.stem == "tidegate"
    if is_strict:
        root.allow_only((*ROOT_KEYS, *SETTINGS))
    servers: dict[str, ServerConfig] = {}
    failures: dict[str, ConfigError] = {}
    notes: list[str] = []
    for entry in find_entries(root, environ, notes):
        try:
            if reason := reason_to_skip(entry):
                notes.append(entry.node.skipped(f"server {entry.node.label}: {reason}"))
            else:
                _admit(entry.node, read_client_server(entry, notes), servers, notes)
        except ConfigError as error:
            failures[entry.node.name] = error
    if failures and (is_strict or not servers):
        raise next(iter(failures.values()))
    unusable = {name: str(error) for name, error in failures.items()}
    return Config(servers, root.path.absolute(), unusable=unusable, notes=tuple(notes))


def _own_settings_in(root: Node) -> Node:
    """What was added for Tidegate to a client's file, where `auth` could also be the client's."""
    if root.get("servers") or root.path.stem == "tidegate":
        return root

    def is_ours(member: Node) -> bool:
        if member.name in ("auth", "limits"):
            return any(
                child.name.startswith((*AUTH_KEYS, "max_", "rate", "input_"))
                for child in member.children()
            )
        if member.name == "cache":
            return member.kind == "string" and "://" in member.spelling
        if member.name == "search":
            return any(child.name == "embeddings" for child in member.children())
        if member.name == "profiles":  # Editors have their own, of other shapes.
            return member.kind == "mapping" and all(one.kind == "list" for one in member.children())
        return True

    return replace(root, children=list(filter(is_ours, root.members())).copy)


def _admit(
    entry: Node, server: ServerConfig, servers: dict[str, ServerConfig], notes: list[str]
) -> None:
    if isinstance(server.address, Command) and _serves(server.address, entry.path):
        notes.append(entry.skipped(f"server {entry.label}: it is this gateway"))
    else:
        check_names(entry, server, servers.values())
        servers[server.name] = server


def _serves(command: Command, path: Path) -> bool:
    """Whether a command starts a gateway on this file, which would start another, without end."""
    words = [command.program, *command.args]
    for index, word in enumerate(words):
        if word in ("stdio", "serve") and any("tidegate" in Path(w).name for w in words[:index]):
            given = [argument.removeprefix("--config=") for argument in words[index + 1 :]]
            if not given:
                given = [command.env.get("TIDEGATE_CONFIG") or FILE_NAME]
            folder = command.cwd or Path()
            return os.path.realpath(path) in (os.path.realpath(folder / name) for name in given)
    return False
