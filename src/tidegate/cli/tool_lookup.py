"""Listing servers' tools for `tidegate labels`, and finding the tool that a name means."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from tidegate.catalog import naming
from tidegate.cli import lifetime
from tidegate.cli.administering import Desk, administer
from tidegate.config import Config
from tidegate.config.place import Place
from tidegate.core.errors import UserError
from tidegate.core.text import HIDDEN, printable, some_of
from tidegate.wire.codec import Object

if TYPE_CHECKING:
    from tidegate.catalog.shelf import Item


@dataclass
class Found:
    rows: dict[str, list[Object]] = field(default_factory=dict)
    """By server, for those that could be listed."""
    tools: dict[tuple[str, str], "Item"] = field(default_factory=dict)
    """By server and name. Those that only a running gateway could list are missing."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why each of the other servers could not be listed."""


def list_servers(config: Config, folder: Path, names: Collection[str], timeout: int) -> Found:
    """Start these servers and read their lists, which taints nobody."""
    from tidegate.app.labels import label_rows
    from tidegate.doctor.survey import Survey, take_survey

    servers = {name: one for name, one in config.servers.items() if name in names}
    survey, found = Survey(replace(config, servers=servers), folder, {}), Found()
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


def did_you_mean(name: str, known: Collection[str]) -> str:
    if nearest := get_close_matches(name, known, 1):
        return f" Did you mean `{nearest[0]}`?"
    return f" It has: {some_of(known, 10, str)}." if known else ""


def possible_servers(config: Config, name: str) -> list[str]:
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
        raise UserError(printable(problem + did_you_mean(stem, names)))
    return list(dict.fromkeys(possible))


def resolve(config: Config, place: Place, found: Found, name: str) -> tuple[str, str]:
    """The server, and its own name for the tool. SERVER__TOOL wins over a public name."""
    rows = [row for rows in found.rows.values() for row in rows if HIDDEN not in row["tool"]]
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
    advice = did_you_mean(name, [row["name"] for row in rows])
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
