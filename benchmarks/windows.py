"""An app's window with a dozen real stdio servers: time to its whole list of tools, and memory when idle."""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import psutil

from benchmarks import BenchmarkError
from benchmarks.contenders import ROOT
from benchmarks.process import PATIENCE, new_folder
from benchmarks.report import Table
from tests.apps.machine import Machine
from tests.support import peers
from tests.support.gateway import eventually

DIRECT, STORED, FIRST = "Direct", "Tidegate, lists stored", "Tidegate, first window"
CONTENDERS = {FIRST: True, DIRECT: False, STORED: True}
"""Whether each goes through the gateway."""
LIST, RSS, PSS = "Whole list, s", "Idle RSS, MB", "Idle PSS, MB"

Entries = dict[str, dict[str, Any]]
"""An app's `mcpServers`."""

_CLIENT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"roots": {"listChanged": True}, "elicitation": {}},
    "clientInfo": {"name": "claude-code", "version": "1"},
}


async def run(contenders: dict[str, bool], rounds: int, seconds: float) -> list[Table]:
    table = Table("A window with 12 stdio servers, from a stopped gateway")
    for number in range(1, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr)
        with new_folder() as home, Machine(home) as machine:
            app_file, servers = home / ".claude.json", _set_up_servers(machine)
            app_file.write_text(json.dumps({"mcpServers": servers}))
            # Not counted: it gives the list to expect, and puts the servers' files in the page cache for both sides.
            expected = _measure(machine, servers, 0)[0]
            machine.tidegate("init", "--yes")
            connected = json.loads(app_file.read_text())["mcpServers"]
            if list(connected) != ["tidegate"]:
                raise BenchmarkError(f"`tidegate init` left these with the app: {', '.join(connected)}")
            # The first window runs in any case, since it stores the lists.
            for name, uses_gateway in ({FIRST: True} | contenders).items():
                tools, figures = _measure(machine, connected if uses_gateway else servers, seconds)
                if tools != expected:
                    raise BenchmarkError(f"{name}: the lists differ in {', '.join(sorted(tools ^ expected))}")
                if name in contenders:
                    table.add(name, figures)
    for heading, column in [("Time / direct", LIST), ("RSS / direct", RSS), ("PSS / direct", PSS)]:
        table.add_ratio(heading, column, DIRECT)
    return [table]


def _set_up_servers(machine: Machine) -> Entries:
    """Eleven programs. The filesystem server runs twice, on two folders."""
    home, vendors = machine.home, ROOT / ".tools" / "vendors" / "node_modules" / ".bin"
    for folder in ("project", "notes", ".gmail-mcp"):
        (home / folder).mkdir()
    machine.run("git", "init", "--quiet", home / "project")
    keys = {"installed": {"client_id": "dummy", "client_secret": "dummy"}}
    (home / ".gmail-mcp" / "gcp-oauth.keys.json").write_text(json.dumps(keys))

    def entry(*command: object, **env: str) -> dict[str, Any]:
        return {"command": str(command[0]), "args": [str(word) for word in command[1:]], "env": env}

    def vendor(program: str, *arguments: str, **env: str) -> dict[str, Any]:
        return entry(peers.NODE, vendors / program, *arguments, **env)

    return {
        "everything": entry(*peers.npm_server("everything")),
        "files": entry(*peers.npm_server("filesystem"), home / "project"),
        "notes": entry(*peers.npm_server("filesystem"), home / "notes"),
        "memory": entry(*peers.npm_server("memory"), MEMORY_FILE_PATH=str(home / "memory.jsonl")),
        "git": entry(*peers.python_server("git")),
        "fetch": entry(*peers.python_server("fetch")),
        "sqlite": entry(Path(peers.OLD_SDK_PYTHON).with_name("mcp-server-sqlite"), "--db-path", home / "shop.db"),
        "gmail": vendor("gmail-mcp"),
        "notion": vendor("notion-mcp-server", NOTION_TOKEN="dummy"),
        "exa": vendor("exa-mcp-server", EXA_API_KEY="dummy"),
        "desktop": vendor("desktop-commander", "--no-onboarding", DESKTOP_COMMANDER_DISABLE_TELEMETRY="1"),
        "chrome": vendor("chrome-devtools-mcp", "--no-usage-statistics", CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS="1"),
    }


def _measure(machine: Machine, entries: Entries, idle_seconds: float) -> tuple[set[str], dict[str, float]]:
    """Open a window as an app does: start every entry at once, and list its tools. Returns those as `SERVER__TOOL`."""
    project, namespace = machine.home / "project", machine.run("readlink", "/proc/self/ns/net").strip()
    before = _processes_in(namespace)
    if len(before) > 1:  # One process holds the namespace open.
        raise BenchmarkError(f"something is running before the window opens: {before}")
    launched = time.perf_counter()
    with ThreadPoolExecutor(len(entries)) as threads, _started(machine, entries, project) as processes:
        listings = {name: threads.submit(_list_tools, name, process, project) for name, process in processes.items()}
        try:
            lists = {name: listing.result(PATIENCE) for name, listing in listings.items()}
        except TimeoutError:
            raise BenchmarkError(f"a list took over {PATIENCE} s") from None
        listed = time.perf_counter() - launched
        time.sleep(idle_seconds)
        # The gateway is no child of its bridge, so the processes are found by their network namespace.
        memory = [process.memory_full_info() for process in _processes_in(namespace) - before]
    if "tidegate" in entries:
        machine.tidegate("stop")
        tools = {tool for tool in lists["tidegate"] if not tool.startswith("tidegate__")}
    else:
        tools = {f"{name}__{tool}" for name, own in lists.items() for tool in own}
    eventually(lambda: _processes_in(namespace) == before, PATIENCE)
    rss, pss = sum(one.rss for one in memory) / 1e6, sum(one.pss for one in memory) / 1e6
    return tools, {"Tools": len(tools), "Processes": len(memory), LIST: listed, RSS: rss, PSS: pss}


@contextmanager
def _started(machine: Machine, entries: Entries, project: Path) -> Iterator[dict[str, Popen[bytes]]]:
    options = {"cwd": project, "stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL}
    processes = {
        name: machine.start([entry["command"], *entry["args"]], entry.get("env"), **options)
        for name, entry in entries.items()
    }
    try:
        yield processes
    finally:
        for process in processes.values():
            process.terminate()
        for process in processes.values():
            process.wait(PATIENCE)


def _list_tools(name: str, process: Popen[bytes], project: Path) -> list[str]:
    assert process.stdin and process.stdout

    def send(**message: Any) -> None:
        process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        process.stdin.flush()

    def request(method: str, params: dict[str, Any]) -> Any:
        send(id=method, method=method, params=params)
        for message in map(json.loads, process.stdout):
            if message.get("method") == "roots/list":
                send(id=message["id"], result={"roots": [{"uri": project.as_uri()}]})
            elif "result" in message:
                return message["result"]
            elif "error" in message:
                raise BenchmarkError(f"{name}: {message['error']}")
        raise BenchmarkError(f"{name} exited before it answered {method}")

    request("initialize", _CLIENT)
    send(method="notifications/initialized")
    page = request("tools/list", {})
    if page.get("nextCursor") or not page["tools"]:
        raise BenchmarkError(f"{name} did not give its whole list")
    return [tool["name"] for tool in page["tools"]]


def _processes_in(namespace: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(OSError):
            if str(Path(f"/proc/{process.pid}/ns/net").readlink()) == namespace:
                found.add(process)
    return found
