"""What is wrong with how clients are wired, for `doctor`. Nothing is changed."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import ClientFile, ClientFiles, read_client_file, read_client_files
from tidegate.admin.client_setup.importer.translate import translate_entry
from tidegate.admin.client_setup.keys import find_active_key
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import CLIENTS, ClientApp
from tidegate.config.dialects.entries import is_disabled
from tidegate.config.dialects.layout import ServerEntry
from tidegate.config.document import ConfigError
from tidegate.config.editing import files
from tidegate.config.locations import GatewayPaths, canonical_config_path
from tidegate.config.storage_location import StorageLocation, find_storage
from tidegate.config.variables import variable_names
from tidegate.core.advice import Advice, Level
from tidegate.store.backends import open_database


def check_client_setup(config: Path, data: Path) -> list[Advice]:
    """Runs an event loop of its own, so call it outside one, or in a thread."""
    gateway_paths = GatewayPaths(canonical_config_path(config), data.resolve())
    advice: list[Advice] = []
    for client in CLIENTS:
        try:
            advice += _check_client(read_client_files(client), gateway_paths)
        except ConfigError as error:
            advice.append(_unreadable_file_advice(client, error))
    return advice


def _check_client(client_files: ClientFiles, gateway_paths: GatewayPaths) -> Iterator[Advice]:
    client, store = client_files.client, SetupStore(gateway_paths.data)

    def advice(level: Level, code: str, problem: str, fix: str = "") -> Advice:
        fix = fix or f"Run `tidegate connect {client.name}`."
        return Advice(level, code, client.name, f"{client.title} {problem}.", fix)

    yield from (_unreadable_file_advice(client, issue) for issue in client_files.errors.values())
    setup = store.load_setup(client.name)
    # It may have been connected in another project than this one.
    other_paths = {Path(edit.path) for edit in setup.edits if edit.entry} if setup else set()
    other_paths -= {file.path for file in client_files.files} | client_files.errors.keys()
    all_files = [*client_files.files, *filter(None, (read_client_file(client, path) for path in sorted(other_paths)))]
    gateway_entries = [one for file in all_files for one in file.entries if gateway_entry.parse_home(one.node)]
    if not gateway_entries:
        if setup and not client_files.errors:
            yield advice("error", "client_entry_missing", "has lost its entry for the gateway")
        elif client_files.files and not setup:
            yield advice("note", "client_not_connected", "is not connected to the gateway")
        return
    for entry in gateway_entries:
        if issue := _entry_problem(client, entry, gateway_paths):
            yield advice(*issue)
    uses_this_home = any(gateway_entry.parse_home(entry.node) == gateway_paths for entry in gateway_entries)
    if uses_this_home and not asyncio.run(
        _has_key(find_storage(gateway_paths.data, gateway_paths.config), client.name)
    ):
        yield advice("error", "client_key_revoked", "has a key that is revoked or lost")
    for file in client_files.files:
        for entry, fix in _unguarded_entries(file):
            problem = f"reaches {entry.node.label} directly, unguarded"
            location = f"{file.path}:{entry.node.line}"
            yield advice("warning", "server_reached_directly", f"{problem} ({location})", fix)


def _entry_problem(
    client: ClientApp, entry: ServerEntry, gateway_paths: GatewayPaths
) -> tuple[Level, str, str, str] | None:
    node, entry_home = entry.node, gateway_entry.parse_home(entry.node)
    location, program = f"{node.path}:{node.line}", node.section("command").raw_text
    if not (os.path.isabs(program) and shutil.which(program)):  # noqa: PTH117
        return "error", "client_entry_broken", f"launches a program that is gone ({location})", ""
    if entry_home and not entry_home.config.exists():
        return "error", "client_entry_broken", f"names a config that is gone ({location})", ""
    disabled, enabled = node.section("disabled").to_python(), node.section("enabled").to_python()
    if entry.is_disabled or disabled is True or enabled is False:
        fix = "Switch `tidegate` on in the client's settings."
        return "warning", "client_entry_disabled", f"has the gateway switched off ({location})", fix
    if entry_home != gateway_paths:
        return ("warning", "client_entry_stale", f"uses another config or data folder ({location})", "")
    variables = variable_names(files.decode_text(gateway_paths.config, files.read(gateway_paths.config)))
    if not gateway_entry.is_up_to_date(node, gateway_entry.build_entry(client, gateway_paths, variables)):
        return "warning", "client_entry_stale", f"has an entry that is out of date ({location})", ""
    return None


def _unguarded_entries(file: ClientFile) -> Iterator[tuple[ServerEntry, str]]:
    """Each with its fix, if connecting again would not move it."""
    for entry in file.entries:
        with suppress(ConfigError):
            if is_disabled(entry):
                continue
        if gateway_entry.points_to_gateway(entry.node, ()):
            continue
        try:
            translate_entry(entry, file.project)
        except ConfigError as error:
            yield entry, f"It cannot be imported: {error.cause}. {error.remedy}."
        else:
            yield entry, ""


def _unreadable_file_advice(client: ClientApp, error: ConfigError) -> Advice:
    problem = f"{error.place}: {error.cause}."
    return Advice("error", "client_file_unreadable", client.name, problem, f"{error.remedy}.")


async def _has_key(storage: StorageLocation, client: str) -> bool:
    async with open_database(storage) as database:
        return await find_active_key(database, SetupStore(storage.folder), client) is not None
