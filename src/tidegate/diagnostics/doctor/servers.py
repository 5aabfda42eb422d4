"""Whether each server starts, lets the gateway in, and lists its tools."""

from collections.abc import Iterator

from tidegate.core.advice import Advice
from tidegate.core.text import printable
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.failures import diagnose_failure, with_server_output
from tidegate.diagnostics.doctor.report import MAX_NAMES, CheckResult, PassedCheck, server_yaml
from tidegate.upstream.errors import FailureCode
from tidegate.upstream.health import Health


def check_servers(diag: Diagnostics) -> Iterator[CheckResult]:
    for probed in diag.servers.values():
        health = probed.health
        if health.state == "starting" or health.failure is FailureCode.STILL_LISTING:
            yield _no_response_advice(diag, health)
        elif health.state == "failed":
            yield diagnose_failure(diag, health)
        elif health.state == "personal":
            yield _not_connected_advice(diag, health)
        else:
            yield _check_ready_server(diag, health)
            yield from _check_withheld(health)
            yield from _check_unmatched_tools(health)


def _no_response_advice(diag: Diagnostics, health: Health) -> Advice:
    problem = f"It {health.problem or 'has not answered'}."
    fix = (
        "Check that it is an MCP server, and waits for no input. If it is only slow, as on a "
        f"first download, run {diag.command('doctor', '--timeout', '120')}."
    )
    return with_server_output(Advice("error", "server_silent", health.name, problem, fix), health)


def _not_connected_advice(diag: Diagnostics, health: Health) -> Advice:
    name, account = health.name, diag.config.servers[health.name].account
    problem = f"It {health.problem}, so its tools were not checked."
    if account and not account.needs_user_connection:
        fix = "Sign in from a client: each person's token comes from their own sign-in."
        return Advice("note", "account_not_connected", name, problem, fix)
    fix = f"Run {diag.command('login', name)}."
    return Advice("warning", "account_not_connected", name, problem, fix)


def _check_ready_server(diag: Diagnostics, health: Health) -> CheckResult:
    name, server = health.name, diag.config.servers[health.name]
    if diag.blocks.blocks_server(name):
        fix = f"Run {diag.command('unblock', 'server', name)}."
        return Advice("warning", "server_blocked", name, "It works, but is blocked.", fix)
    if health.counts["tools"]:
        return PassedCheck(name, f"Ready, on MCP {health.revision}. Tools: {health.counts['tools']:,}.")
    if health.withheld or server.only_tools is not None or any(map(server.hides, server.tools)):
        problem, fix = ("None of its tools is served.", "See what is hidden in its entry, or left out.")
    else:
        problem = "It lists no tools."
        fix = "Check its `args`, `env` or `headers`: some servers list only what those switch on."
    has_other_items = any(health.counts.values())
    advice = Advice("note" if has_other_items else "warning", "no_tools", name, problem, fix)
    return with_server_output(advice, health)


def _check_withheld(health: Health) -> Iterator[Advice]:
    faulty = [(one, why) for one, why in health.withheld.items() if one not in health.awaiting_review]
    if faulty:
        reasons = "".join(f"\n  {one}: {why}" for one, why in faulty[:MAX_NAMES])
        more = f"\n  and {len(faulty) - MAX_NAMES:,} more" if len(faulty) > MAX_NAMES else ""
        example = server_yaml(health.name, tools={"TOOL": {"hide": True}})
        fix = f"Update the server, or tell its author. To do without a tool:{example}"
        problem = f"These are left out of its lists:{reasons}{more}"
        yield Advice("warning", "left_out", health.name, problem, fix)


def _check_unmatched_tools(health: Health) -> Iterator[Advice]:
    for tool, nearest in sorted(health.unmatched.items()):
        problem = f"It lists no tool `{printable(tool)}`, so what the config says of that does nothing."
        fix = f"Did you mean `{printable(nearest)}`? Correct it." if nearest else "Remove it."
        yield Advice("warning", "unknown_tool", health.name, problem, fix)
