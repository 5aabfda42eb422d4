"""What is wrong with how clients are wired, for `doctor`. Nothing is changed."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tidegate.clients import files, launcher
from tidegate.clients.importing.translating import translate
from tidegate.clients.keys import working_key
from tidegate.clients.records import Records
from tidegate.clients.roster import CLIENTS, Client
from tidegate.clients.survey import ClientFile, Survey, read_file, survey
from tidegate.config.clients.entries import is_disabled
from tidegate.config.clients.layout import Entry
from tidegate.config.document import ConfigError
from tidegate.config.locations import Home, anchored
from tidegate.config.place import Place, find_place
from tidegate.config.variables import variables_in
from tidegate.core.advice import Advice, Level
from tidegate.store.database import open_database


def check_wiring(config: Path, data: Path) -> list[Advice]:
    """Runs an event loop of its own, so call it outside one, or in a thread."""
    home = Home(anchored(config), data.resolve())
    advice: list[Advice] = []
    for client in CLIENTS:
        try:
            advice += _check(survey(client), home)
        except ConfigError as error:
            advice.append(_unreadable(client, error))
    return advice


def _check(found: Survey, home: Home) -> Iterator[Advice]:
    client, records = found.client, Records(home.data)

    def advice(level: Level, code: str, problem: str, fix: str = "") -> Advice:
        fix = fix or f"Run `tidegate connect {client.name}`."
        return Advice(level, code, client.name, f"{client.title} {problem}.", fix)

    yield from (_unreadable(client, fault) for fault in found.faults.values())
    connection = records.connection(client.name)
    # It may have been connected in another project than this one.
    elsewhere = (
        {Path(edit.path) for edit in connection.edits if edit.entry} if connection else set()
    )
    elsewhere -= {file.path for file in found.files} | found.faults.keys()
    seen = [*found.files, *filter(None, (read_file(client, path) for path in sorted(elsewhere)))]
    own = [one for file in seen for one in file.entries if launcher.home_in(one.node)]
    if not own:
        if connection and not found.faults:
            yield advice("error", "client_entry_missing", "has lost its entry for the gateway")
        elif found.files and not connection:
            yield advice("note", "client_not_connected", "is not connected to the gateway")
        return
    for entry in own:
        if fault := _fault_of(client, entry, home):
            yield advice(*fault)
    is_ours = any(launcher.home_in(entry.node) == home for entry in own)
    if is_ours and not asyncio.run(_has_key(find_place(home.data, home.config), client.name)):
        yield advice("error", "client_key_revoked", "has a key that is revoked or lost")
    for file in found.files:
        for entry, fix in _direct_entries(file):
            problem = f"reaches {entry.node.label} directly, unguarded"
            place = f"{file.path}:{entry.node.line}"
            yield advice("warning", "server_reached_directly", f"{problem} ({place})", fix)


def _fault_of(client: Client, entry: Entry, home: Home) -> tuple[Level, str, str, str] | None:
    node, theirs = entry.node, launcher.home_in(entry.node)
    place, program = f"{node.path}:{node.line}", node.section("command").spelling
    if not (os.path.isabs(program) and shutil.which(program)):  # noqa: PTH117
        return "error", "client_entry_broken", f"launches a program that is gone ({place})", ""
    if theirs and not theirs.config.exists():
        return "error", "client_entry_broken", f"names a config that is gone ({place})", ""
    disabled, enabled = node.section("disabled").plain(), node.section("enabled").plain()
    if entry.switched_off or disabled is True or enabled is False:
        fix = "Switch `tidegate` on in the client's settings."
        return "warning", "client_entry_disabled", f"has the gateway switched off ({place})", fix
    if theirs != home:
        return "warning", "client_entry_stale", f"uses another config or data folder ({place})", ""
    variables = variables_in(files.text_of(home.config, files.read(home.config)))
    if not launcher.is_current(node, launcher.entry_for(client, home, variables)):
        return "warning", "client_entry_stale", f"has an entry that is out of date ({place})", ""
    return None


def _direct_entries(file: ClientFile) -> Iterator[tuple[Entry, str]]:
    """Each with its fix, if connecting again would not move it."""
    for entry in file.entries:
        with suppress(ConfigError):
            if is_disabled(entry):
                continue
        if launcher.leads_to_a_gateway(entry.node, ()):
            continue
        try:
            translate(entry, file.project)
        except ConfigError as error:
            yield entry, f"It cannot be imported: {error.cause}. {error.remedy}."
        else:
            yield entry, ""


def _unreadable(client: Client, error: ConfigError) -> Advice:
    problem = f"{error.place}: {error.cause}."
    return Advice("error", "client_file_unreadable", client.name, problem, f"{error.remedy}.")


async def _has_key(place: Place, client: str) -> bool:
    async with open_database(place) as database:
        return await working_key(database, Records(place.folder), client) is not None
