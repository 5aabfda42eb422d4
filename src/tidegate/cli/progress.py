"""Telling the person at the terminal how each server is doing."""

import time
from typing import TYPE_CHECKING

from tidegate.cli.logbook import events
from tidegate.cli.terminal import counted, say
from tidegate.core.text import printable

if TYPE_CHECKING:
    from tidegate.upstream.fleet import Fleet
    from tidegate.upstream.health import Health

_NOUNS = {"prompts": "prompt", "resources": "resource", "resourceTemplates": "template"}
_SHOWN_WITHHELD = 20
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
    for item, reason in list(health.withheld.items())[:_SHOWN_WITHHELD]:
        say(f"    withheld {item}: {reason}")
    if len(health.withheld) > _SHOWN_WITHHELD:
        say(f"    and {len(health.withheld) - _SHOWN_WITHHELD:,} more withheld")
    for tool, nearest in sorted(health.unmatched.items()):
        guess = f". Did you mean `{printable(nearest)}`?" if nearest else ""
        say(f"    warning: it lists no tool `{printable(tool)}`, which the config names{guess}")


def report_trouble(health: "Health") -> None:
    if health.state in ("failed", "personal") or health.withheld or health.unmatched:
        report(health)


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
