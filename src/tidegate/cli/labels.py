"""`tidegate labels` and `labels set`"""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from tidegate.catalog import naming
from tidegate.cli import lifetime, options
from tidegate.cli.administering import Desk, administer
from tidegate.cli.operating import administrator
from tidegate.cli.terminal import say, show_json, show_table
from tidegate.cli.tool_lookup import did_you_mean, list_servers, possible_servers, resolve
from tidegate.config import Config, data_directory, find_config, load_config
from tidegate.config.place import Place
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD, Effect, Source
from tidegate.core.text import counted, printable, redacted, shortened
from tidegate.endpoint.control import command_all
from tidegate.wire.codec import Object

if TYPE_CHECKING:
    from tidegate.catalog.shelf import Item
    from tidegate.clients.editing.labels import LabelEdit

_LIST = "list"
_WAIT = 30
_SUFFIXES = ".json", ".jsonc", ".toml", ".yaml", ".yml"

Timeout = Annotated[
    int, typer.Option(min=1, max=3600, metavar="SECONDS", help="The wait for a silent server.")
]


class _ListsByDefault(TyperGroup):
    """Reads `labels SERVER` as `labels list SERVER`, and takes options before `set` too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = 0
        while first < len(args) and args[first].startswith("-"):
            first += 2 if args[first] in ("--config", "--data", "--timeout") else 1
        if first < len(args) and args[first] in self.commands:
            args = [args[first], *args[:first], *args[first + 1 :]]
        elif args not in (["-h"], ["--help"]):
            args = [_LIST, *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_ListsByDefault,
    help="Show each tool's labels, or correct one. `labels [SERVER] [--json]` lists them.",
)


@app.command(_LIST)
def list_labels(
    server: Annotated[str | None, typer.Argument(help="Only this server's tools.")] = None,
    as_json: options.Json = False,
    timeout: Timeout = _WAIT,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show each tool's labels, where they came from and why. Exits with 1 if a server fails."""
    # Other commands take the config in this place, as in `tidegate tools mcp.json`.
    if server and not config_file and server.endswith(_SUFFIXES) and Path(server).is_file():
        config_file, server = Path(server), None
    config, folder = _config_and_folder(config_file, data)
    names = [*config.servers, *config.unusable]
    if server is not None and server not in names:
        advice = did_you_mean(server, names)
        raise UserError(printable(f"The config has no server `{server}`.{advice}"))
    found = list_servers(config, folder, names if server is None else [server], timeout)
    rows = [row for rows in found.rows.values() for row in rows]
    if as_json:
        show_json(rows)
    elif rows:
        _show(rows, _set_command(config_file, data))
    elif not found.problems:
        say("No tools.")
    for name, problem in found.problems.items():
        say(printable(f"error: {name} could not be listed: {problem}"), level="error")
    raise typer.Exit(1 if found.problems else 0)


@app.command("set")
def set_labels(
    name: Annotated[
        str, typer.Argument(metavar="SERVER__TOOL", help="Or the name that clients see.")
    ],
    effect: Annotated[Effect, typer.Option(case_sensitive=False, help="What a call does.")],
    destination: Annotated[
        list[str] | None,
        typer.Option(metavar="ARG", help="An argument that says to whom. Repeat it for each."),
    ] = None,
    timeout: Timeout = _WAIT,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Correct or confirm a tool's label in the config. A running gateway takes it up."""
    from tidegate.clients.editing.labels import LabelEdit
    from tidegate.clients.files import turn_at

    config, folder = _config_and_folder(config_file, data)
    assert config.path
    place = Place(folder, config.database)
    found = list_servers(config, folder, possible_servers(config, name), timeout)
    server, tool = resolve(config, place, found, name)
    subject = printable(f"{server}{naming.SEPARATOR}{tool}")
    given = _checked_destinations(config, found.tools.get((server, tool)), destination or [])
    if given and effect not in (*OUTWARD, Effect.ADD):
        raise UserError(f"A `{effect}` has no destination. Use fetch, send, pay, grant or add.")
    old = next((row for row in found.rows.get(server, ()) if row["tool"] == tool), None)
    kept = _kept_destinations(config, server, tool, old)
    # A tool with an effect in the config gets nothing from inference, so confirming copies these.
    if old and not (given or kept) and effect in OUTWARD and old["effect"] == effect:
        given = old["destinations"]
    labels: Object = {"effect": effect.value} | ({"destinations": given} if given else {})
    with turn_at(folder):
        edit = LabelEdit(config.path, server, tool, labels)
        if edit.is_needed:
            _write(place, edit, tool=f"{server}{naming.SEPARATOR}{tool}", **labels)
    if (server, tool) not in found.tools and (destination or not old):
        why = found.problems.get(server, "it is not in the server's list here.")
        unchecked = "its destinations" if old else "this name"
        say(printable(f"warning: {unchecked} could not be checked: {why}"), level="warning")
    done = f"Saved in {config.path}" if edit.is_needed else f"{config.path} already says so"
    say(printable(f"{subject} is {_meaning(effect, given or kept)}. {done}."))
    _reload(config.path, folder)


def _config_and_folder(config_file: Path | None, data: Path | None) -> tuple[Config, Path]:
    """Unless a config is named, a running gateway's is meant, as after `serve mcp.json`."""
    path = config_file
    if not (config_file or os.environ.get("TIDEGATE_CONFIG")):
        data = options.data_folder(None, data)
        running = lifetime.run(command_all(data, {"do": "status"}))
        if running and not running[0]["config"]:
            raise UserError("The running gateway has no config file. Name one with --config.")
        path = Path(running[0]["config"]) if running else None
    config = load_config(find_config(path), is_patient=True)
    return config, data_directory(data, config.path)


def _show(rows: list[Object], command: str) -> None:
    def cells(row: Object) -> tuple[str, ...]:
        is_overruled = row["counts_as"] != row["effect"]
        return (
            shortened(row["name"], 80),
            f"{row['effect']} (counts as {row['counts_as']})" if is_overruled else row["effect"],
            shortened(", ".join(row["destinations"]), 60) or "-",
            ", ".join(row["reads"]) or "-",
            "always" if row["approve"] else "-",
            row["source"] + ", doubtful" * row["doubtful"],
            row["reason"],
        )

    heading = "TOOL", "EFFECT", "DESTINATIONS", "READS", "APPROVE", "SOURCE", "WHY"
    show_table([heading, *map(cells, rows)])
    if waiting := sum(row["counts_as"] != row["effect"] for row in rows):
        rule = "In strict mode, an inferred label counts as `change` until you confirm it."
        say(f"\n{rule} That holds back {counted(waiting, 'tool')}.")
    say(f"\nTo correct or confirm one, run\n  {command}")


def _set_command(config_file: Path | None, data: Path | None) -> str:
    given = {"--config": config_file, "--data": data}
    where = "".join(f" {key} {shlex.quote(str(one))}" for key, one in given.items() if one)
    return f"tidegate labels set SERVER__TOOL --effect EFFECT [--destination ARG]{where}"


def _checked_destinations(config: Config, tool: "Item | None", given: list[str]) -> list[str]:
    from tidegate.app.labels import destination_fault

    words = (word.strip() for one in given for word in one.split(","))
    paths = list(dict.fromkeys(word.replace("[]", "").replace("[*]", "") for word in words))
    for path in paths:
        if tool and (fault := destination_fault(tool, path)):
            raise UserError(printable(redacted(f"{tool.subject} {fault}", config.secrets())))
    return paths


def _kept_destinations(config: Config, server: str, tool: str, old: Object | None) -> list[str]:
    """Those from the config or the shipped labels, which a new effect leaves in force."""
    from tidegate.catalog.labels import Labeller

    if old and old["source"] != Source.INFERRED:
        return list(old["destinations"])
    if (entry := config.servers.get(server)) is None:
        return []
    return list(Labeller(entry).own(tool).over(entry.labels).destinations or ())


def _write(place: Place, edit: "LabelEdit", **detail: Any) -> None:
    async def writing(desk: Desk) -> None:
        # First, so that no label changes without a record.
        await desk.record("labels.set", **detail)
        try:
            edit.write()
        except UserError:
            await desk.record("labels.set", outcome="failed", **detail)
            raise

    administer(place, writing)


def _meaning(effect: Effect, destinations: list[str]) -> str:
    tainted = "once untrusted text was read"
    if effect is Effect.READ:
        return "a `read`: it passes whatever was read, with any arguments"
    if effect is Effect.CHANGE:
        return f"a `change`: it is held {tainted}"
    if destinations:
        label = f"{'an' if effect is Effect.ADD else 'a'} `{effect}` to {', '.join(destinations)}"
        return f"{label}: {tainted}, it passes only to trusted destinations"
    if effect is Effect.ADD:
        return "an `add`: outside strict mode, it passes if its links are trusted"
    return f"a `{effect}` with no --destination: every call is held {tainted}"


def _reload(path: Path, folder: Path) -> None:
    running = lifetime.run(command_all(folder, {"do": "status"}))
    served = {os.path.realpath(one["config"]) for one in running if one["config"]}
    if os.path.realpath(path) not in served:
        say("No gateway runs on this config and data folder. It applies from the next start.")
        return
    for answer in lifetime.run(command_all(folder, {"do": "reload", "user": administrator()})):
        if "error" in answer:
            raise UserError(
                f"The running gateway has not taken it up: {answer['error']} "
                "Mend that, then run `tidegate reload`."
            )
    say("The running gateway has taken it up.")
