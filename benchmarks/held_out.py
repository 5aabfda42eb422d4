"""Two sets of real tools to score the inference on, each tool with a model's label.

The inference was developed on `tuned`, and not on `held_out`. A set stays held out only while
nobody who changes the rules reads its tools or its misses.

`held_out.json` holds only names and labels: `read`, `fetch`, `act` (could do harm), `act-harmless`
or `unclear`. The definitions come from the servers themselves, and from ../shared/data. The sets
share no server, and each has two parts:

- `packages`: widely used servers at exact versions. Of a server with more than 50 tools (`tuned`)
  or 40 (`held_out`), every n-th is taken.
- `toucan`: servers of `real-tools.json` that have an odd index and no label in
  `real-tools-labels.json`. `tuned` has those at positions 0 mod 3 and 1 mod 12, and `held_out` the
  rest but for every fifth. Of a server with more than 10 tools (`tuned`) or 8 (`held_out`), every
  n-th is taken. Copies of a tool that is already labelled are left out. For `held_out`, a copy has
  the same name, and the same description or parameter names.

`python -m benchmarks.held_out` installs and lists the packages, and counts the labels.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, get_args

from benchmarks import BenchmarkError

Json = dict[str, Any]
SetName = Literal["tuned", "held_out"]

ROOT = Path(__file__).parents[1]
INSTALLS = ROOT / ".tools" / "held-out"
TOUCAN = ROOT.parent / "shared" / "data" / "real-tools.json"
LABELS = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))

PATH = f"{ROOT}/.tools/node/bin:{os.environ['PATH']}:{ROOT}/.tools/uv/bin:/usr/sbin:/sbin"
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
LISTING_SECONDS = 120
LONGEST_MESSAGE = 100_000_000


class Labelled(NamedTuple):
    server: str
    definition: Json
    label: str


def from_packages(which: SetName) -> Iterator[Labelled]:
    """Install and list each server, unless .tools/held-out has its list. Needs Linux."""
    for server, package in LABELS[which]["packages"].items():
        folder = INSTALLS / f"{server}-{package['version']}"
        listed = folder / "tools.json"
        if not listed.exists():
            program = _install(package, folder)
            listed.write_text(json.dumps(asyncio.run(_list_tools(package, program))))
        yield from _labelled(server, json.loads(listed.read_text()), package["labels"])


def from_toucan(which: SetName) -> Iterator[Labelled]:
    if not TOUCAN.exists():
        raise BenchmarkError("../shared/data/real-tools.json is not beside this checkout")
    tools = {one["server"]: one["tools"] for one in json.loads(TOUCAN.read_text("utf-8"))}
    for server, labels in LABELS[which]["toucan"].items():
        yield from _labelled(server, tools[server], labels)


def _labelled(server: str, tools: list[Json], labels: dict[str, str]) -> list[Labelled]:
    definitions = {tool["name"]: tool for tool in tools}
    if missing := labels.keys() - definitions.keys():
        raise BenchmarkError(f"{server} does not list {', '.join(sorted(missing))}")
    return [Labelled(server, definitions[name], label) for name, label in labels.items()]


def _install(package: Json, folder: Path) -> Path:
    """Return the server's program. No install script or build of the package's runs."""
    name, version = package["package"], package["version"]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if package["registry"] == "npm":
        programs = folder / "node_modules" / ".bin"
        steps = [["npm", "install", "--ignore-scripts", "--prefix", folder, f"{name}@{version}"]]
    else:
        programs = folder / "bin"
        steps = [
            ["uv", "venv", "--python", sys.executable, folder],
            ["uv", "pip", "install", "--no-build", "--python", folder, f"{name}=={version}"],
        ]
    for step in steps:
        done = subprocess.run(step, env=os.environ | {"PATH": PATH}, capture_output=True, text=True)
        if done.returncode:
            raise BenchmarkError(f"{name} {version} could not be installed: {done.stderr}")
    return programs / package["program"]


async def _list_tools(package: Json, program: Path) -> list[Json]:
    """Run the server with dummy credentials, a scratch home and no network but its own loopback."""
    with TemporaryDirectory() as home:
        for name, text in package.get("files", {}).items():
            Path(home, name).write_text(text)
        env = {name: text.format(home=home) for name, text in package.get("env", {}).items()}
        server = await asyncio.create_subprocess_exec(
            *LOOPBACK_ONLY,
            program,
            *package.get("args", ()),
            env=env | {"HOME": home, "PATH": PATH, "DO_NOT_TRACK": "1"},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            limit=LONGEST_MESSAGE,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                client = {"name": "benchmark", "version": "1"}
                hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
                await _request(server, "initialize", hello)
                _send(server, method="notifications/initialized")
                return (await _request(server, "tools/list", {}))["tools"]
        except (TimeoutError, EOFError) as error:
            raise BenchmarkError(f"{program} did not list its tools") from error
        finally:
            # The whole group: a launcher's child would keep the pipes open, and the wait with them.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            await server.wait()


def _send(server: asyncio.subprocess.Process, **message: Any) -> None:
    server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")


async def _request(server: asyncio.subprocess.Process, method: str, params: Json) -> Json:
    """Plain JSON, since the SDK's models drop fields. Some servers also log to stdout."""
    _send(server, id=method, method=method, params=params)
    async for line in server.stdout:
        if line.startswith(b"{") and (answer := json.loads(line)).get("id") == method:
            if "result" in answer:
                return answer["result"]
            break
    raise EOFError


if __name__ == "__main__":
    for which in get_args(SetName):
        for source in (from_packages, from_toucan):
            print(which, source.__name__, dict(Counter(tool.label for tool in source(which))))
