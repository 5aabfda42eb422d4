"""Works out what a client does when several of its files have an entry of one name.

The entry of the nearest project wins. Most clients ignore the others, but Codex and opencode merge them key by key.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tidegate.admin.client_setup.client_files import ClientFile, ClientFiles, EntryLocation, is_off, location_of
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.dialects import spelling
from tidegate.config.dialects.layout import ServerEntry
from tidegate.config.document import ConfigError


@dataclass(eq=False)
class LayeredEntry:
    """An entry as its client understands it, with its place among the entries of the same name."""

    client: ClientApp
    entry: ServerEntry
    """With any keys that it takes from the entry that it overrides."""
    location: EntryLocation
    project: Path | None
    is_current: bool
    """Whether its file is one that the import covers, and not another project's or a backup."""
    overrides: "LayeredEntry | None" = None
    needs_overridden: bool = False
    """Whether it would change or break in the client, if the entry that it overrides left its file."""
    replaced_by: "LayeredEntry | None" = None
    """The entry that overrides it wherever it holds, so that the client never uses it."""

    @property
    def name(self) -> str:
        return self.entry.node.name

    @property
    def is_off(self) -> bool:
        return is_off(self.entry)


def layered_entries(client_files: ClientFiles, moved: Iterable[ClientFile]) -> list[LayeredEntry]:
    """Return a client's entries, each after those that it overrides.

    `moved` has the entries that earlier imports took out of its files, on which a project's entry may build.
    """
    client = client_files.client
    present = _in_order(client, client_files.files, True) + _in_order(client, client_files.elsewhere, False)
    present.sort(key=lambda one: (len(one.project.parts) if one.project else 0, one.entry.section[:1] == ("projects",)))
    locations = {one.location for one in present}
    seen = [one for one in _in_order(client, moved, False) if one.location not in locations and not one.project]
    for upper in (one for one in present if not one.entry.distrust):
        lower = next((one for one in reversed(seen) if one.name == upper.name and _holds_for(one, upper)), None)
        seen.append(upper)
        if lower is None or not (lower.location in locations or upper.project):
            continue
        upper.overrides = lower
        if lower.project == upper.project and lower.is_current:
            lower.replaced_by = upper
        if client.merges_entries and lower.entry.node.kind == upper.entry.node.kind == "mapping":
            with suppress(ConfigError):  # Reading the entry will report the fault.
                _inherit(upper, lower)
    return present


def _in_order(client: ClientApp, files: Iterable[ClientFile], is_current: bool) -> list[LayeredEntry]:
    return [
        LayeredEntry(client, entry, location_of(entry), file.project_of(entry), is_current)
        for file in files
        for entry in file.entries
    ]


def _holds_for(lower: LayeredEntry, upper: LayeredEntry) -> bool:
    return lower.project is None or bool(upper.project and upper.project.is_relative_to(lower.project))


def _inherit(upper: LayeredEntry, lower: LayeredEntry) -> None:
    own = upper.entry.common
    upper.entry = replace(upper.entry, common=spelling.merged(lower.entry.common, own))
    # Codex refuses to start if any entry lacks an address, even one that is off.
    lacks_address = upper.client.name == "codex" and not any(one.name in ("command", "url") for one in own.members())
    differs = upper.entry.common.to_python() != own.to_python()
    upper.needs_overridden = lacks_address or (differs and not upper.is_off)
