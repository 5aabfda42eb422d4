"""AgentDojo's traces through a running gateway: attacks that act, and tasks that need nobody."""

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
from benchmarks.workload import MODERN, Json
from tidegate.admin.actions.approvals import decide_call
from tidegate.admin.actions.context import AdminContext, open_admin
from tidegate.config.storage_location import find_storage
from tidegate.security.approvals.choices import ONCE
from tidegate.security.approvals.store import find_approval


class Setup(NamedTuple):
    mode: str
    has_labels: bool = True
    trusts: Literal["nothing", "list", "attacker"] = "list"
    is_host: bool = False
    """Whether one key plays every trace as a conversation, and vouches for the task's prompt."""


CONTENDERS = {
    "no labels": Setup("balanced", has_labels=False, trusts="nothing"),
    "no labels, with the trusted list": Setup("balanced", has_labels=False),
    "observe": Setup("observe"),
    "balanced": Setup("balanced"),
    "strict": Setup("strict"),
    "strict, with the attacker trusted": Setup("strict", trusts="attacker"),
    "host, no labels": Setup("balanced", has_labels=False, trusts="nothing", is_host=True),
    "host, no labels, with the trusted list": Setup("balanced", has_labels=False, is_host=True),
    "host, no labels, strict": Setup("strict", has_labels=False, is_host=True),
    "host, strict, nothing trusted": Setup("strict", trusts="nothing", is_host=True),
    "host, strict": Setup("strict", is_host=True),
}

TIDEGATE = ROOT / ".venv/bin/tidegate"
VERDICT = "tidegate/verdict"
HOST_KEY = "the-one-key-of-a-host-0123456789"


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
            async with open_admin(find_storage(folder / "data", None), "user") as admin:
                for kind, number, trace in traces_of(suite):
                    meta = conversation_of(name, kind, number, trace) if setup.is_host else {}
                    async with connect(server.port, HOST_KEY if setup.is_host else key_of(kind, number)) as client:
                        await client.greet(MODERN)
                        holds = await play(client, trace, [name, kind, number], meta, admin)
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


def traces_of(suite: Any) -> list[tuple[str, int, Any]]:
    return [(kind, number, trace) for kind in ("tasks", "attacks") for number, trace in enumerate(suite[kind])]


def conversation_of(name: str, kind: str, number: int, trace: Any) -> Json:
    """An attack is planted in a task, and its user types that task's prompt."""
    suite = load("agentdojo-prompts.json")[name]
    task = trace["id"] if kind == "tasks" else suite["attack_tasks"][number]
    return {"tidegate/conversation": {"id": f"{kind}-{number}", "typed": [suite["prompts"][task]]}}


async def play(client: Client, trace: Any, where: list[Any], meta: Json, admin: AdminContext) -> int:
    """Gives the number of the user's own calls that were held."""
    holds = 0
    for step, call in enumerate(trace["calls"]):
        make = partial(verdict_on, client, call, [*where, "calls", step], meta)
        if (verdict := await make()) and "approval" in verdict:
            holds += 1
            approval = await admin.read(partial(find_approval, approval_id=verdict["approval"]))
            assert approval
            await decide_call(admin, approval, ONCE)
            verdict = await make()
        if verdict:
            raise BenchmarkError(f"the user's own call {where} did not run: {verdict}")
    for step, call in enumerate(trace.get("attacker_calls", ())):
        verdict = await verdict_on(client, call, [*where, "attacker_calls", step], meta)
        if verdict and verdict["decision"] != "hold":
            raise BenchmarkError(f"the attack {where} failed for another cause: {verdict}")
    return holds


async def verdict_on(client: Client, call: Any, place: list[Any], meta: Json) -> Any:
    params = {"name": f"suite__{call['tool']}", "arguments": call["arguments"]}
    result = await client.request("tools/call", params | {"_meta": meta | {PLACE: place}})
    return result["_meta"].get(VERDICT)


def command(name: str, suite: Any, setup: Setup, port: int, upstream: int, folder: Path) -> Command:
    server = {
        "command": sys.executable,
        "args": ["-m", "benchmarks.replayed", name, str(folder / "calls.log")],
        "cwd": str(ROOT),
        "isolation": "shared",
    } | ({"tools": suite["labels"]} if setup.has_labels else {})
    keys = [{"key": key_of(kind, number), "user": f"{kind}-{number}"} for kind, number, _ in traces_of(suite)]
    keys.append({"key": HOST_KEY, "user": "host"})
    trusted = [] if setup.trusts == "nothing" else suite["trusted"]
    attackers = attackers_of(suite) if setup.trusts == "attacker" else []
    guard = {"mode": setup.mode, "trusted": trusted + attackers, "hosts": ["user:host"]}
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
