"""`tidegate labels`: shows each tool's labels, and corrects one in the config."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

from tidegate.admin.actions import pins_and_labels
from tidegate.admin.client_setup.label_support import check_can_hold_labels
from tidegate.catalog import public_names
from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.label_report import destination_error
from tidegate.catalog.labels import Labeller
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.commands.control import ask_gateways
from tidegate.cli.terminal import show_json, show_table
from tidegate.cli.tool_lookup import candidate_servers, did_you_mean, list_server_tools, resolve_tool
from tidegate.config import Config, data_directory, find_config, load_config
from tidegate.config.editing.files import lock_folder
from tidegate.config.editing.labels import LabelEdit
from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD_EFFECTS, Effect, LabelSource
from tidegate.core.text import pluralize, printable, redact, shorten
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving.logs import eprint

_LIST = "list"
_DEFAULT_TIMEOUT = 30
_CONFIG_SUFFIXES = ".json", ".jsonc", ".toml", ".yaml", ".yml"

Timeout = Annotated[int, Option(min=1, max=3600, metavar="SECONDS", help="The wait for a silent server.")]


class _DefaultToListGroup(TyperGroup):
    """A group that reads `labels SERVER` as `labels list SERVER`, and also takes options before `set`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = 0
        while first < len(args) and args[first].startswith("-"):
            first += 2 if args[first] in ("--config", "--data", "--timeout") else 1
        if first < len(args) and args[first] in self.commands:
            args = [args[first], *args[:first], *args[first + 1 :]]
        elif args not in (["-h"], ["--help"]):
            args = [_LIST, *args]
        return super().parse_args(ctx, args)


app = Typer(cls=_DefaultToListGroup)


@app.command(_LIST)
def list_labels(
    server: Annotated[str | None, Argument(help="Only this server's tools.")] = None,
    as_json: options.Json = False,
    timeout: Timeout = _DEFAULT_TIMEOUT,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show each tool's labels, where they came from and why. Exits with 1 if a server fails."""
    # Other commands take the config in this place, as in `tidegate tools mcp.json`.
    if server and not config_file and server.endswith(_CONFIG_SUFFIXES) and Path(server).is_file():
        config_file, server = Path(server), None
    config, folder = _config_and_folder(config_file, data)
    names = [*config.servers, *config.unusable]
    if server is not None and server not in names:
        raise UserError(printable(f"The config has no server `{server}`.{did_you_mean(server, names)}"))
    listed = list_server_tools(config, folder, names if server is None else [server], timeout)
    rows = [row for rows in listed.rows.values() for row in rows]
    if as_json:
        show_json(rows)
    elif rows:
        _show_labels(rows, _set_command_hint(config_file, data))
    elif not listed.problems:
        eprint("No tools.")
    for name, problem in listed.problems.items():
        eprint(printable(f"error: {name} could not be listed: {problem}"), level="error")
    raise Exit(1 if listed.problems else 0)


@app.command("set")
def set_labels(
    name: Annotated[str, Argument(metavar="SERVER__TOOL", help="Or the name that clients see.")],
    effect: Annotated[Effect, Option(case_sensitive=False, help="What a call does.")],
    destination: Annotated[
        list[str] | None, Option(metavar="ARG", help="An argument that says to whom. Repeat it for each.")
    ] = None,
    timeout: Timeout = _DEFAULT_TIMEOUT,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Correct or confirm a tool's label in the config. A running gateway takes it up."""
    config, folder = _config_and_folder(config_file, data)
    assert config.path
    storage = StorageLocation(folder, config.database)
    listed = list_server_tools(config, folder, candidate_servers(config, name), timeout)
    server, tool = resolve_tool(config, storage, listed, name)
    full_name = f"{server}{public_names.SEPARATOR}{tool}"
    destinations = _parse_destinations(config, listed.tools.get((server, tool)), destination or [])
    if destinations and effect not in (*OUTWARD_EFFECTS, Effect.ADD):
        raise UserError(f"A `{effect}` has no destination. Use fetch, send, pay, grant or add.")
    old = next((row for row in listed.rows.get(server, ()) if row["tool"] == tool), None)
    existing = _existing_destinations(config, server, tool, old)
    # A tool with an effect in the config gets nothing from inference, so confirming copies these.
    if old and not (destinations or existing) and effect in OUTWARD_EFFECTS and old["effect"] == effect:
        destinations = old["destinations"]
    labels: Object = {"effect": effect.value} | ({"destinations": destinations} if destinations else {})
    with lock_folder(folder):
        check_can_hold_labels(config.path)
        edit = LabelEdit(config.path, server, tool, labels)
        if edit.has_changes:
            run_admin(storage, pins_and_labels.set_labels, edit, {"tool": full_name} | labels)
    if (server, tool) not in listed.tools and (destination or not old):
        why = listed.problems.get(server, "it is not in the server's list here.")
        unchecked = "its destinations" if old else "this name"
        eprint(printable(f"warning: {unchecked} could not be checked: {why}"), level="warning")
    done = f"Saved in {config.path}" if edit.has_changes else f"{config.path} already says so"
    eprint(printable(f"{printable(full_name)} is {_describe_label(effect, destinations or existing)}. {done}."))
    _reload_gateway(config.path, folder)


def _config_and_folder(config_file: Path | None, data: Path | None) -> tuple[Config, Path]:
    """Find the config and the data folder. By default they are a running gateway's, as after `serve mcp.json`."""
    path = config_file
    if not (config_file or os.environ.get("TIDEGATE_CONFIG")):
        data = options.data_folder(None, data)
        running = ask_gateways(data, "status")
        if running and not running[0]["config"]:
            raise UserError("The running gateway has no config file. Name one with --config.")
        path = Path(running[0]["config"]) if running else None
    config = load_config(find_config(path), defer_missing=True)
    return config, data_directory(data, config.path)


def _show_labels(rows: list[Object], command: str) -> None:
    def cells(row: Object) -> tuple[str, ...]:
        is_overruled = row["counts_as"] != row["effect"]
        return (
            shorten(row["name"], 80),
            f"{row['effect']} (counts as {row['counts_as']})" if is_overruled else row["effect"],
            shorten(", ".join(row["destinations"]), 60) or "-",
            ", ".join(row["reads"]) or "-",
            "always" if row["approve"] else "-",
            row["source"] + ", doubtful" * row["doubtful"],
            row["reason"],
        )

    heading = "TOOL", "EFFECT", "DESTINATIONS", "READS", "APPROVE", "SOURCE", "WHY"
    show_table([heading, *map(cells, rows)])
    if unconfirmed := sum(row["counts_as"] != row["effect"] for row in rows):
        rule = "In strict mode, an inferred label counts as `change` until you confirm it."
        eprint(f"\n{rule} That holds back {pluralize(unconfirmed, 'tool')}.")
    eprint(f"\nTo correct or confirm one, run\n  {command}")


def _set_command_hint(config_file: Path | None, data: Path | None) -> str:
    where = options.repeated(config_file, data)
    return f"tidegate labels set SERVER__TOOL --effect EFFECT [--destination ARG]{where}"


def _parse_destinations(config: Config, tool: CatalogEntry | None, values: list[str]) -> list[str]:
    words = (word.strip() for value in values for word in value.split(","))
    paths = list(dict.fromkeys(word.replace("[]", "").replace("[*]", "") for word in words))
    for path in paths:
        if tool and (error := destination_error(tool, path)):
            raise UserError(printable(redact(f"{tool.subject} {error}", config.secrets())))
    return paths


def _existing_destinations(config: Config, server: str, tool: str, old: Object | None) -> list[str]:
    """Return the destinations from the config or the shipped labels, which a new effect leaves in force."""
    if old and old["source"] != LabelSource.INFERRED:
        return list(old["destinations"])
    if (entry := config.servers.get(server)) is None:
        return []
    return list(Labeller(entry).configured_for(tool).with_defaults(entry.labels).destinations or ())


def _describe_label(effect: Effect, destinations: list[str]) -> str:
    tainted = "once untrusted text was read"
    if effect is Effect.READ:
        return "a `read`: it passes whatever was read, with any arguments"
    if effect is Effect.CHANGE:
        return f"a `change`: it is held {tainted}"
    if destinations:
        names = " and ".join(f"`{name}`" for name in destinations)
        noun = "destinations" if destinations[1:] else "destination"
        label = f"{'an' if effect is Effect.ADD else 'a'} `{effect}` with {noun} {names}"
        return f"{label}: {tainted}, it passes only to trusted destinations"
    if effect is Effect.ADD:
        return "an `add`: outside strict mode, it passes if its links are trusted"
    return f"a `{effect}` with no --destination: every call is held {tainted}"


def _reload_gateway(path: Path, folder: Path) -> None:
    served = {os.path.realpath(status["config"]) for status in ask_gateways(folder, "status") if status["config"]}
    if os.path.realpath(path) not in served:
        eprint("No gateway runs on this config and data folder. It applies from the next start.")
        return
    for reply in ask_gateways(folder, "reload"):
        if "error" in reply:
            remedy = "Mend that, then run `tidegate reload`."
            raise UserError(f"The running gateway has not taken it up: {reply['error']} {remedy}")
    eprint("The running gateway has taken it up.")
