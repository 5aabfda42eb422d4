"""`tidegate labels` and `labels set`"""

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from tidegate.catalog import naming
from tidegate.cli import lifetime, options
from tidegate.cli.administering import Desk, administer
from tidegate.cli.operating import administrator
from tidegate.cli.terminal import say, show_json, show_table
from tidegate.config import Config, data_directory, find_config, load_config
from tidegate.config.place import Place
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD, Effect, Source
from tidegate.core.text import counted, printable, redacted, shortened, some_of
from tidegate.endpoint.control import command_all
from tidegate.wire.codec import Object

if TYPE_CHECKING:
    from tidegate.catalog.shelf import Item
    from tidegate.clients.editing.labels import LabelEdit

_LIST = "list"
_WAIT = 30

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


@dataclass
class _Found:
    rows: dict[str, list[Object]] = field(default_factory=dict)
    """By server, for those that could be listed."""
    tools: dict[tuple[str, str], "Item"] = field(default_factory=dict)
    """By server and name. Those that only a running gateway could list are missing."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why each of the other servers could not be listed."""


@app.command(_LIST)
def list_labels(
    server: Annotated[str | None, typer.Argument(help="Only this server's tools.")] = None,
    as_json: options.Json = False,
    timeout: Timeout = _WAIT,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show each tool's labels, where they came from and why. Exits with 1 if a server fails."""
    config, folder = _config_and_folder(config_file, data)
    names = [*config.servers, *config.unusable]
    if server is not None and server not in names:
        is_file = Path(server).suffix in (".json", ".jsonc", ".toml", ".yaml", ".yml")
        advice = " Name a config with --config." if is_file else _nearest(server, names)
        raise UserError(printable(f"The config has no server `{server}`.{advice}"))
    found = _list_servers(config, folder, names if server is None else [server], timeout)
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
    found = _list_servers(config, folder, _possible_servers(config, name), timeout)
    server, tool = _resolve(config, place, found, name)
    subject = printable(f"{server}{naming.SEPARATOR}{tool}")
    given = _checked_destinations(config, found.tools.get((server, tool)), destination or [])
    if given and effect not in (*OUTWARD, Effect.ADD):
        raise UserError(f"A `{effect}` has no destination. Use fetch, send, pay, grant or add.")
    old = next((row for row in found.rows.get(server, ()) if row["tool"] == tool), None)
    labels: Object = {"effect": effect.value}
    if given:
        labels["destinations"] = given
    elif (
        old and (old["source"], old["effect"]) == (Source.INFERRED, effect) and old["destinations"]
    ):
        # A tool with an effect in the config gets nothing from inference.
        labels["destinations"] = old["destinations"]
    with turn_at(folder):
        edit = LabelEdit(config.path, server, tool, labels)
        if edit.is_needed:
            _write(place, edit, tool=f"{server}{naming.SEPARATOR}{tool}", **labels)
    if (server, tool) not in found.tools and (given or not old):
        why = found.problems.get(server, "it is not in the server's list here.")
        unchecked = "its destinations" if old else "this name"
        say(printable(f"warning: {unchecked} could not be checked: {why}"), level="warning")
    kept = old["destinations"] if old and old["source"] != Source.INFERRED else []
    done = f"Saved in {config.path}" if edit.is_needed else f"{config.path} already says so"
    say(printable(f"{subject} is {_meaning(effect, labels.get('destinations', kept))}. {done}."))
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


def _list_servers(config: Config, folder: Path, names: Collection[str], timeout: int) -> _Found:
    """Start these servers and read their lists, which taints nobody."""
    from tidegate.app.labels import label_rows
    from tidegate.doctor.survey import Survey, take_survey

    servers = {name: one for name, one in config.servers.items() if name in names}
    survey, found = Survey(replace(config, servers=servers), folder, {}), _Found()
    lifetime.run(take_survey(survey, timeout))
    if survey.data_fault:
        raise UserError(survey.data_fault)
    # A server may allow only one copy of itself, or need a variable that only the gateway has.
    in_gateways = {
        one["name"]: one.get("labels")
        for status in survey.running or ()
        for one in status["servers"]
        if status["config_digest"] == config.digest and one["state"] == "ready"
    }
    for name in names:
        if seen := survey.ready.get(name):
            found.rows[name] = label_rows(config, seen.tools)
            found.tools |= {(name, tool.name): tool for tool in seen.tools}
        elif (rows := in_gateways.get(name)) is not None:
            found.rows[name] = rows
        elif name in config.unusable:
            found.problems[name] = config.unusable[name]
        else:
            health = survey.servers[name].health
            problem = health.problem or f"has not answered in {timeout} s. See --timeout"
            advice = (
                f"`tidegate login {name}`" if health.state == "personal" else "`tidegate doctor`"
            )
            found.problems[name] = f"it {problem.removesuffix('.')}. Run {advice}."
    return found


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


def _nearest(name: str, known: Collection[str]) -> str:
    if nearest := get_close_matches(name, known, 1):
        return f" Did you mean `{nearest[0]}`?"
    return f" It has: {some_of(known, 10, str)}." if known else ""


def _possible_servers(config: Config, name: str) -> list[str]:
    """Those that may have a tool of this name, so that the others need not start."""
    stem = name.partition(naming.SEPARATOR)[0]
    names = [*config.servers, *config.unusable]
    possible = [one for one in names if name.startswith(one + naming.SEPARATOR)]
    possible += [
        server.name
        for server in config.servers.values()
        if not server.prefix
        or stem in naming.stems(server.prefix)
        or any(tool.alias == name for tool in server.tools.values())
    ]
    if not possible:
        problem = f"The config has no server `{stem}`." if stem != name else "Write SERVER__TOOL."
        raise UserError(printable(problem + _nearest(stem, names)))
    return list(dict.fromkeys(possible))


def _resolve(config: Config, place: Place, found: _Found, name: str) -> tuple[str, str]:
    """The server, and its own name for the tool. SERVER__TOOL wins over a public name."""
    rows = [row for rows in found.rows.values() for row in rows]
    written = [
        (server, tool)
        for server in (*found.rows, *found.problems)
        if (tool := name.removeprefix(server + naming.SEPARATOR)) not in (name, "")
    ]

    def listed_as(key: str) -> list[tuple[str, str]]:
        return [(row["server"], row["tool"]) for row in rows if row[key] == name]

    matches = (
        listed_as("name")
        or listed_as("public_name")
        or _known_before(config, place, [*found.rows, *found.problems], name)
        or [one for one in written if one[0] in found.problems]
    )
    if len(matches) == 1:
        return matches[0]
    if matches:
        both = " and ".join(f"`{tool}` of `{server}`" for server, tool in matches)
        raise UserError(printable(f"That name fits {both}. Label the one you mean in the config."))
    advice = _nearest(name, [row["name"] for row in rows])
    advice += "".join(f" {one} could not be listed: {why}" for one, why in found.problems.items())
    raise UserError(printable(f"There is no tool `{name}`.{advice}"))


def _known_before(
    config: Config, place: Place, servers: list[str], name: str
) -> list[tuple[str, str]]:
    """Pinned or aliased tools of this name. A server may list some only to other clients."""
    from tidegate.store.pins import select_pinned

    async def pinned_tools(desk: Desk) -> set[tuple[str, str]]:
        async with desk.database.read() as connection:
            pinned = await select_pinned(connection)
        return {
            (view.server, tool)
            for one in pinned.values()
            for view, record in one.records.items()
            if view.kind == "tools"
            for tool in (*record.accepted, *record.waiting)
        }

    pinned, matches = administer(place, pinned_tools), []
    for server in (config.servers[one] for one in servers if one in config.servers):
        aliases = {tool: one.alias for tool, one in server.tools.items() if one.alias}
        for tool in {*aliases, *(tool for owner, tool in pinned if owner == server.name)}:
            usual = naming.public_name(server.prefix, tool, config.limits.max_name)
            if name in (server.name + naming.SEPARATOR + tool, aliases.get(tool, usual)):
                matches.append((server.name, tool))
    return sorted(matches)


def _checked_destinations(config: Config, tool: "Item | None", given: list[str]) -> list[str]:
    from tidegate.app.labels import destination_fault

    words = (word.strip() for one in given for word in one.split(","))
    paths = list(dict.fromkeys(word.replace("[]", "").replace("[*]", "") for word in words))
    for path in paths:
        if tool and (fault := destination_fault(tool, path)):
            raise UserError(printable(redacted(f"{tool.subject} {fault}", config.secrets())))
    return paths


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
