"""The summary of `init` and `connect`: which of an app's servers are guarded, and which are not and why."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tidegate.admin.client_setup.add_ons import add_on_servers
from tidegate.admin.client_setup.client_files import ClientFiles, EntryLocation, is_off, location_of
from tidegate.admin.client_setup.connect import ConnectPlan
from tidegate.admin.client_setup.decisions.survey import Source, place_of
from tidegate.catalog.pins.queries import ServerPins
from tidegate.config.document import ConfigError
from tidegate.core.text import pluralize, shorten

_LARGE_LIST = 150
_TOOL_LIMITS = {"windsurf": 100, "vscode": 128}
_GUESS_PER_SERVER = 10
_MOST_BY_LABELS = 50
"""Shipped labels cover all of a server's versions and optional tools, of which it lists only some."""
_KEEP_CHOICES_TO_THEMSELVES = "claude-desktop", "cursor", "vscode", "copilot"
"""The apps that keep the approvals and switches of single tools outside their settings files."""


def guarded(plan: ConnectPlan) -> Iterator[str]:
    own = dict.fromkeys(_with_project(source) for source in plan.sources if source.is_own)
    others = dict.fromkeys(_with_project(source) for source in plan.sources if not source.is_own)
    yield f"Guarded: {', '.join(own) or 'none of its own servers'}"
    if others:
        yield f"Also offered, and guarded: {', '.join(others)}"
    entries = (entry for file in plan.client_files.files for entry in file.entries)
    if off := dict.fromkeys(entry.node.name for entry in entries if is_off(entry)):
        yield f"Switched off, as before: {', '.join(off)}"


def _with_project(source: Source) -> str:
    return source.name + (f" (in {source.project})" if source.project else "")


def unguarded(
    client_files: ClientFiles, reasons: Mapping[EntryLocation, ConfigError], *, is_connected: bool = True
) -> list[str]:
    """Return a line for each server that the app still reaches directly, and for each file that could not be read."""
    lines = [
        f"Not guarded: whatever is in {path}, because {error.cause}." for path, error in client_files.errors.items()
    ]
    for file in *client_files.files, *client_files.elsewhere:
        for entry in file.live_entries:
            reason, name = reasons.get(location_of(entry)), shorten(entry.node.name, 80)
            if reason:
                lines.append(f"Not guarded: {name}, because {reason.cause} ({reason.place}). {reason.remedy}.")
            elif file in client_files.elsewhere:
                place = place_of(entry.node)
                lines.append(
                    f"Not guarded: {name}, because it is in another project ({place}). Run `tidegate init` there."
                )
            elif not is_connected:
                lines.append(f"Not guarded: {name}, until the app is connected.")
    for node, origin in add_on_servers(client_files.client):
        cause = f"it comes with {shorten(origin, 100)} ({place_of(node)})"
        lines.append(f"Not guarded: {shorten(node.name, 80)}, because {cause}.")
    return lines


def shortfall(client_files: ClientFiles, unguarded_lines: list[str]) -> str:
    """Return what must follow "Connected" if anything is not guarded."""
    if client_files.errors:
        return ", but some of its servers may not be guarded"
    count = len(unguarded_lines)
    return f", but {pluralize(count, 'server')} {'is' if count == 1 else 'are'} not guarded" if count else ""


def remarks(plan: ConnectPlan, pins: Mapping[str, ServerPins]) -> Iterator[str]:
    client = plan.client_files.client
    command = f"tidegate connect {client.name}"
    for source, place in plan.stuck.items():
        remedy = f"To give the server back, run `tidegate disconnect {client.name}` and connect again."
        yield f"{client.title} cannot apply the rule for {source.name} at {place}. {remedy}"
    if client.name in _KEEP_CHOICES_TO_THEMSELVES and any(change.moved_servers for change in plan.changes):
        yield f"Tools that you switched off or approved in {client.title} itself are not carried over. Set them again."
    here = [source for source in plan.sources if not source.project or Path.cwd().is_relative_to(source.project)]
    count = sum({source.server: _estimate_tools(source, pins.get(source.server)) for source in here}.values())
    if plan.uses_search:
        yield f"Its tools are behind a search. `{command} --no-search` lists them all again."
    elif count > (limit := _TOOL_LIMITS.get(client.name, _LARGE_LIST)):
        problem = (
            f"more than the {limit} that it takes" if client.name in _TOOL_LIMITS else "which crowds a model's context"
        )
        yield f"It may get about {count} tools, {problem}. `{command} --search` keeps them behind a search."


def _estimate_tools(source: Source, pins: ServerPins | None) -> int:
    """Count a server's tools without starting it: by its pins, else by its shipped labels, else by a guess."""
    lists = [state.accepted for key, state in pins.states.items() if key.kind == "tools"] if pins else []
    tools, server = max(lists, key=len, default=source.known_tools[:_MOST_BY_LABELS]), source.config
    if server is None or (not tools and server.only_tools is None):
        return _GUESS_PER_SERVER
    return sum(not server.hides(tool) for tool in tools or server.only_tools or ())
