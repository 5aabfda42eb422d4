"""Telling the person at the terminal how each server is doing."""

import shlex
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tidegate.cli.logbook import events
from tidegate.cli.terminal import say
from tidegate.config import Command, Config
from tidegate.config.model import Mode
from tidegate.core.text import counted, printable, redacted

if TYPE_CHECKING:
    from tidegate.upstream.fleet import Fleet
    from tidegate.upstream.health import Health

_NOUNS = {"prompts": "prompt", "resources": "resource", "resourceTemplates": "template"}
_SHOWN = 20
_FIRST_NEWS, _LONGEST_SILENCE = 2.0, 15.0


def report(health: "Health") -> None:
    name = printable(health.name)
    fields = {"server": health.name, "state": health.state, "output": health.output}
    if health.state == "failed":
        events.warning("%s: failed: it %s", name, health.problem, extra={"fields": fields})
    else:
        events.info("%s: %s", name, health.state, extra={"fields": fields})
    if health.state == "failed":
        say(f"{name}: failed: it {health.problem}", is_logged=True)
        for line in health.output:
            say(f"    | {line}", is_logged=True)
        return
    if health.state == "personal":
        say(f"{name}: each user connects their own account, as with `tidegate login {name}`")
        return
    counts = [counted(health.counts["tools"], "tool")]
    counts += [
        counted(health.counts[kind], noun) for kind, noun in _NOUNS.items() if health.counts[kind]
    ]
    repaired = f"; {len(health.repaired):,} repaired" if health.repaired else ""
    say(f"{name}: ready, {', '.join(counts)} (MCP {printable(health.revision or '')}{repaired})")
    for item in health.changed[:_SHOWN]:
        say(f"    warning: {printable(item)} changed since it was pinned. See `tidegate pins`")
    for item, findings in list(health.flagged.items())[:_SHOWN]:
        flagged = f"{printable(item)} ({', '.join(findings)})"
        say(f"    warning: the scan flags {flagged}. See `tidegate pins`")
    for item, reason in list(health.withheld.items())[:_SHOWN]:
        say(f"    withheld {item}: {reason}")
    if len(health.withheld) > _SHOWN:
        say(f"    and {len(health.withheld) - _SHOWN:,} more withheld")
    for tool, nearest in sorted(health.unmatched.items()):
        guess = f". Did you mean `{printable(nearest)}`?" if nearest else ""
        say(f"    warning: it lists no tool `{printable(tool)}`, which the config names{guess}")


def report_trouble(health: "Health") -> None:
    concerns = health.withheld, health.unmatched, health.changed, health.flagged
    if health.state in ("failed", "personal") or any(concerns):
        report(health)


def report_labels(healths: Iterable["Health"], config: Config, data: Path) -> None:
    """At most four lines, however many servers there are."""
    from tidegate.upstream.health import LabelSummary

    summary = LabelSummary.of(healths)
    if summary.sources:
        say(f"Labels: {summary.counts()}")
    if summary.doubtful:
        say(f"    {summary.doubts()}")
    if summary.inferred and config.guard.mode is Mode.STRICT:
        say("    In strict mode, an inferred label counts as `change` until you confirm it.")
    if summary.inferred and config.path:
        command = shlex.join(
            ["tidegate", "labels", "--config", str(config.path), "--data", str(data)]
        )
        say(printable(f"    To see or correct them, run: {command}"))


async def start_and_wait(fleet: "Fleet") -> None:
    from tidegate.app.gateway import PLAIN_CLIENT

    fleet.start(PLAIN_CLIENT, awaited_for=0)
    await wait_for_servers(fleet)


async def wait_for_servers(fleet: "Fleet") -> None:
    """Wait until each has started or failed, and name those that take their time."""
    began, wait = time.monotonic(), _FIRST_NEWS
    while not await fleet.settle(within=wait):
        for server in fleet.servers.values():
            if not server.has_settled:
                last_words = "".join(f": {line}" for line in server.health().output[-1:])
                waited = time.monotonic() - began
                say(f"{printable(server.name)}: starting, {waited:.0f} s{last_words}")
        wait = min(wait + 1, _LONGEST_SILENCE)


def warn_of_unpinned(config: Config) -> None:
    from tidegate.upstream.process.packages.wanted import unpinned_in

    for name, server in config.servers.items():
        if isinstance(server.address, Command) and (wanted := unpinned_in(server.address)):
            package = redacted(wanted.name, server.secrets)
            say(
                f"warning: {printable(name)}: the package {printable(package)} is unpinned, so "
                "each start may run other code. Give it an exact version, or run `tidegate lock`."
            )
