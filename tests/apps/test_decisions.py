"""Each real app offers, runs and refuses the same tools before and after it is connected."""

import json

import pytest

from tests.apps.apps import CODEX, GEMINI, OPENCODE
from tests.apps.machine import Machine
from tests.apps.window import Window
from tests.support.named_tools import command

pytestmark = pytest.mark.timeout(600)

TOOLS = "get_a", "get_b", "get_c!"
SERVERS = "one", "two", "three", "four"


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        (tmp_path / "app").mkdir()
        machine.run("git", "init", cwd=tmp_path / "app")
        yield machine


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def servers(**settings):
    # The last argument keeps the servers apart, which would otherwise be one.
    return {name: {"command": command(*TOOLS, f"only_{name}")} | own for name, own in settings.items()}


def tools_that_run(machine, app, *, connected):
    ran = set()
    with Window(machine, app, machine.home / "app") as window:
        for server, tool in ((server, tool.rstrip("!")) for server in SERVERS for tool in TOOLS):
            name = app.tool_name("tidegate", f"{server}__{tool}") if connected else app.tool_name(server, tool)
            if name in window.tools and f"{tool} ran in app" in window.call(name):
                ran.add(f"{server}.{tool[-1]}")
    return ran


def check_unchanged(machine, app, expected):
    assert tools_that_run(machine, app, connected=False) == expected
    machine.tidegate("init", "--yes", cwd=machine.home / "app")
    assert "only_one" not in (machine.home / app.user_file).read_text()
    assert tools_that_run(machine, app, connected=True) == expected


def test_codex_keeps_each_servers_and_each_tools_approval_mode(machine):
    mode, approve, prompt = "default_tools_approval_mode", {"approval_mode": "approve"}, {"approval_mode": "prompt"}
    entries = servers(
        one={mode: "approve", "tools": {"get_b": prompt}},
        two={mode: "prompt", "tools": {"get_b": approve}},
        three={mode: "writes"},
        four={"tools": {"get_a": approve}, "disabled_tools": ["get_c"]},
    )
    write(machine.home / CODEX.user_file, CODEX.config(entries))
    check_unchanged(machine, CODEX, {"one.a", "one.c", "two.b", "three.c", "four.a"})


def test_gemini_trusts_what_it_trusted_and_no_more(machine):
    entries = servers(one={"trust": True}, two={}, three={"trust": True})
    lists = {"allowed": ["mcp_two_get_a"], "exclude": ["mcp_one_get_b"]}
    write(machine.home / GEMINI.user_file, GEMINI.config(entries, tools=lists))
    deny_all = '[[rule]]\nmcpName = "three"\ntoolName = "*"\ndecision = "deny"\npriority = 500\n'
    allow_one = '[[rule]]\ntoolName = "mcp_three_get_c"\ndecision = "allow"\npriority = 600\n'
    write(machine.home / ".gemini/policies/mine.toml", deny_all + allow_one)
    program, *args = command(*TOOLS)
    write(machine.home / ".cursor/mcp.json", json.dumps({"mcpServers": {"four": {"command": program, "args": args}}}))
    check_unchanged(machine, GEMINI, {"one.a", "one.c", "two.a", "three.c"})


def test_opencode_keeps_the_order_of_its_rules_and_those_of_an_agent(machine):
    settings = {
        "tools": {"three*": False},
        "permission": {"one_*": "deny", "one_get_a": "allow", "*_get_c": "deny", "two_get_?": "allow"},
        "agent": {"build": {"tools": {"three_get_b": True}, "permission": {"two_get_a": "deny"}}},
    }
    write(machine.home / OPENCODE.user_file, OPENCODE.config(servers(one={}, two={}, three={}), **settings))
    check_unchanged(machine, OPENCODE, {"one.a", "two.b", "two.c", "three.b"})


def test_behind_a_search_gemini_still_runs_what_it_trusts_but_not_what_it_denies(machine):
    settings = GEMINI.config(servers(one={"trust": True}), tools={"exclude": ["mcp_one_get_b"]})
    write(machine.home / GEMINI.user_file, settings)
    machine.tidegate("connect", "gemini", "--search", "--yes")
    with Window(machine, GEMINI, machine.home / "app") as window:
        calls = [{"name": f"one__{tool}", "arguments": {}} for tool in ("get_a", "get_b")]
        result = window.call(GEMINI.tool_name("tidegate", "call_tools"), {"calls": calls})
    assert "get_a ran" in result
    assert "get_b ran" not in result
