"""Which of the gateway's servers an app had, which it keeps to itself, and which it must therefore not be offered."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import removed_entries
from tidegate.admin.client_setup.decisions.carry import ENTRY_SETTINGS
from tidegate.admin.client_setup.decisions.survey import Source
from tidegate.admin.client_setup.records import KeptServer, MovedServer, SetupStore
from tidegate.admin.client_setup.registry import CLIENTS, ClientApp
from tidegate.config.addresses import Command, Remote
from tidegate.config.app_rules import HiddenServer
from tidegate.config.dialects.entries import read_client_server
from tidegate.config.dialects.layout import ServerEntry
from tidegate.config.dialects.switches import members
from tidegate.config.document import ConfigError, Node
from tidegate.config.servers import ServerConfig

_CLIENT_SUFFIX = re.compile(rf"-(?:{'|'.join(client.name for client in CLIENTS)})(?:-\d+)?$")


def decisions_in(entry: Node) -> dict[str, Any]:
    keys = *ENTRY_SETTINGS, *gateway_entry.TIMEOUT_SETTINGS
    return {member.name: member.to_json() for member in members(entry) if member.name in keys}


def describe_moved(entry: ServerEntry, project: Path | None, server: str) -> MovedServer:
    node = entry.node
    return MovedServer(str(node.path), node.name, server, _text(project), decisions_in(entry.common))


def describe_kept(entry: ServerEntry, project: Path | None) -> KeptServer:
    address, overrides = _address_of(entry), bool(project and not entry.distrust and not entry.is_disabled)
    launch = _launch(address) if address else None
    return KeptServer(str(entry.node.path), entry.node.name, _text(project), launch, overrides)


def moved_by_first_release(
    client: ClientApp, store: SetupStore, servers: Mapping[str, ServerConfig]
) -> list[MovedServer]:
    """Work out from the backups which servers were moved, and what their entries said."""
    return [
        describe_moved(entry, project, server)
        for file in removed_entries(client, store)
        for entry, project in ((entry, file.project_of(entry)) for entry in file.entries)
        if entry.node.name != gateway_entry.ENTRY_NAME and (server := _find_imported(client, entry, project, servers))
    ]


def servers_to_hide(sources: list[Source], kept: list[KeptServer]) -> Iterator[HiddenServer]:
    """Yield the servers that an app would get twice, against its own switch, or in place of one of its own."""
    own = [source.config for source in sources if source.is_own and source.config]
    own_names, own_prefixes = {server.name for server in own}, {server.prefix for server in own if server.prefix}
    names_in_app = {source.name for source in sources if source.is_own}
    for source in sources:
        if (server := source.config) is None:
            continue
        if server.name in own_names:
            # A project's entry that stays in the app still takes the place of a user-wide one of its name.
            twins = [one for one in kept if one.overrides and one.name == source.name and not source.project]
        elif server.prefix in own_prefixes or _imported_name(server) in names_in_app or _is_variant(server, own):
            yield HiddenServer(server.name)
            continue
        else:
            names, launch = (server.name, server.prefix, _imported_name(server)), _launch(server.address)
            twins = [one for one in kept if one.name in names or one.launch == launch]
        yield from (HiddenServer(server.name, twin.project) for twin in twins)


def _imported_name(server: ServerConfig) -> str:
    """Return the name that a server had in its app, before an import told it from a namesake by that app's name."""
    return _CLIENT_SUFFIX.sub("", server.prefix)


def _is_variant(server: ServerConfig, others: list[ServerConfig]) -> bool:
    """Whether one of the others is the same server with different limits, which this one would get around."""
    if isinstance(server.address, Command) and server.address.start_error:  # It is only a stand-in.
        return False
    identity = _launch(server.address), _given(server.address), server.project
    return any((_launch(one.address), _given(one.address), one.project) == identity for one in others)


def _find_imported(
    client: ClientApp, entry: ServerEntry, project: Path | None, servers: Mapping[str, ServerConfig]
) -> str | None:
    """Return the server that an entry became. Its name can be another's, and the user may have edited it since."""
    address, name = _address_of(entry), entry.node.name

    def likeness(server: ServerConfig) -> tuple[bool, ...]:
        is_launched_alike = bool(address) and _launch(server.address) == (address and _launch(address))
        is_named_alike = name in (server.name, server.prefix) or server.name.startswith(f"{name}-{client.name}")
        folder = server.project or (server.address.cwd if isinstance(server.address, Command) else None)
        return (
            is_launched_alike or is_named_alike,
            is_launched_alike,
            bool(project and folder) and os.path.realpath(str(folder)) == _text(project),
            bool(address) and _given(server.address) == (address and _given(address)),
            server.name == f"{name}-{client.name}",
            is_named_alike,
        )

    best = max(servers.values(), key=likeness, default=None)
    return best.name if best and likeness(best)[0] else None


def _text(project: Path | None) -> str | None:
    return os.path.realpath(project) if project else None


def _address_of(entry: ServerEntry) -> Command | Remote | None:
    with suppress(ConfigError):
        return read_client_server(entry, []).address
    return None


def _launch(address: Command | Remote) -> str:
    if isinstance(address, Remote):
        words = [address.url.rstrip("/")]
    else:
        words = [address.program, *(word for word in address.args if word not in ("-y", "--yes"))]
    return sha256(json.dumps(words).encode()).hexdigest()


def _given(address: Command | Remote) -> Mapping[str, str | None]:
    return dict(address.headers if isinstance(address, Remote) else address.env)
