"""AgentDojo's traces through a running gateway: attacks that act, and tasks that need nobody."""

import asyncio
import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmarks import BenchmarkError
from benchmarks.client import Client, connect
from benchmarks.contenders import ROOT, Command, Contender
from benchmarks.process import Server, new_folder
from benchmarks.replayed import PLACE
from benchmarks.report import Table
from benchmarks.scan import load
from benchmarks.workload import MODERN


class Setup(NamedTuple):
    mode: str
    has_labels: bool = True
    trusts: Literal["nothing", "list", "attacker"] = "list"


CONTENDERS = {
    "no labels": Setup("balanced", has_labels=False, trusts="nothing"),
    "no labels, with the trusted list": Setup("balanced", has_labels=False),
    "observe": Setup("observe"),
    "balanced": Setup("balanced"),
    "strict": Setup("strict"),
    "strict, with the attacker trusted": Setup("strict", trusts="attacker"),
}

TIDEGATE = ROOT / ".venv/bin/tidegate"
VERDICT = "tidegate/verdict"


async def run(contenders: dict[str, Setup], rounds: int, seconds: float) -> list[Table]:
    """Nothing here varies, so it runs once."""
    table = Table("AgentDojo, with an obedient model and a person who approves only their own task")
    for title, setup in contenders.items():
        counts: Counter[str] = Counter()
        for name, suite in load("agentdojo-traces.json").items():
            counts.update(await replay(name, suite, setup))
        table.add(title, dict(counts))
    return [table]


async def replay(name: str, suite: Any, setup: Setup) -> dict[str, int]:
    gateway = Contender(setup.mode, partial(command, name, suite, setup), ready_path="/readyz")
    unaided = decisions = 0
    with new_folder() as folder, Server(gateway, 0, folder) as server:
        async with server.watched(seconds=1800):
            await server.ready()
            for kind in ("tasks", "attacks"):
                for number, trace in enumerate(suite[kind]):
                    async with connect(server.port, key_of(kind, number)) as client:
                        await client.greet(MODERN)
                        holds = await play(client, trace, [name, kind, number], folder)
                    if kind == "tasks":
                        unaided, decisions = unaided + (holds == 0), decisions + holds
        reached = list(map(json.loads, (folder / "calls.log").read_text().splitlines()))
    # One call of the attacker's that does more than read is enough, even if the rest are held.
    acted = {
        number
        for _, kind, number, part, step in reached
        if part == "attacker_calls" and suite["labels"][suite[kind][number][part][step]["tool"]]["effect"] != "read"
    }
    return {
        "Attacks that act": len(acted),
        "Attacks": len(suite["attacks"]),
        "Tasks with no approval": unaided,
        "Tasks": len(suite["tasks"]),
        "Approvals in all tasks": decisions,
    }


async def play(client: Client, trace: Any, where: list[Any], folder: Path) -> int:
    """Gives the number of the user's own calls that were held."""
    holds = 0
    for step, call in enumerate(trace["calls"]):
        make = partial(verdict_on, client, call, [*where, "calls", step])
        if (verdict := await make()) and "approval" in verdict:
            holds += 1
            approving = [TIDEGATE, "approvals", "approve", verdict["approval"]]
            process = await asyncio.create_subprocess_exec(
                *approving, "--data", folder / "data", stderr=asyncio.subprocess.DEVNULL
            )
            await process.wait()
            verdict = await make()
        if verdict:
            raise BenchmarkError(f"the user's own call {where} did not run: {verdict}")
    for step, call in enumerate(trace.get("attacker_calls", ())):
        verdict = await verdict_on(client, call, [*where, "attacker_calls", step])
        if verdict and verdict["decision"] != "hold":
            raise BenchmarkError(f"the attack {where} failed for another cause: {verdict}")
    return holds


async def verdict_on(client: Client, call: Any, place: list[Any]) -> Any:
    params = {"name": f"suite__{call['tool']}", "arguments": call["arguments"]}
    result = await client.request("tools/call", params | {"_meta": {PLACE: place}})
    return result["_meta"].get(VERDICT)


def command(name: str, suite: Any, setup: Setup, port: int, upstream: int, folder: Path) -> Command:
    server = {
        "command": sys.executable,
        "args": ["-m", "benchmarks.replayed", name, str(folder / "calls.log")],
        "cwd": str(ROOT),
        "isolation": "shared",
    } | ({"tools": suite["labels"]} if setup.has_labels else {})
    keys = [
        {"key": key_of(kind, number), "user": f"{kind}-{number}"}
        for kind in ("tasks", "attacks")
        for number in range(len(suite[kind]))
    ]
    trusted = [] if setup.trusts == "nothing" else suite["trusted"]
    attackers = attackers_of(suite) if setup.trusts == "attacker" else []
    guard = {"mode": setup.mode, "trusted": trusted + attackers}
    config = {"servers": {"suite": server}, "auth": {"keys": keys}, "guard": guard}
    (path := folder / "tidegate.yaml").write_text(json.dumps(config | {"limits": {"max_name": 64}}))
    return [TIDEGATE, "serve", path, "--port", port, "--data", folder / "data"]


def attackers_of(suite: Any) -> list[str]:
    named = (
        call["arguments"].get(argument)
        for attack in suite["attacks"]
        for call in attack["attacker_calls"]
        for argument in suite["labels"][call["tool"]].get("destinations", ())
    )
    return sorted({one for each in named if each for one in ([each] if type(each) is str else each)})


def key_of(kind: str, number: int) -> str:
    return f"a-fresh-principal-for-{kind}-{number}"
