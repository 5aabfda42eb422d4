"""The source files and Python frames that one plain call crosses, which no machine changes."""

import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path
from signal import SIGUSR1, SIGUSR2

from benchmarks.client import connect
from benchmarks.contenders import DIRECT, TIDEGATE, Command, Contender, tidegate
from benchmarks.process import Server, new_folder, running
from benchmarks.report import Table
from benchmarks.workload import LEGACY, MODERN

CALLS = 50


def _traced(port: int, upstream: int, folder: Path) -> Command:
    _, *arguments = tidegate(port, upstream, folder)
    return [sys.executable, "-m", "benchmarks.tracer", folder / "frames.json", *arguments]


CONTENDERS = {TIDEGATE.name: replace(TIDEGATE, command=_traced)}


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    total = Table("One tools/call, with a key and the defaults")
    by_file = Table("Frames a call, in each file")
    async with running(DIRECT) as upstream:
        with (
            new_folder() as folder,
            Server(contenders[TIDEGATE.name], upstream.port, folder) as server,
        ):
            async with server.watched():
                await server.ready()
                for revision in (MODERN, LEGACY):
                    frames = await _frames_a_call(server, revision, folder / "frames.json")
                    total.add(revision, {"Files": len(frames), "Frames": sum(frames.values())})
                    for name, count in frames.items():
                        by_file.add(name, {revision: count})
    return [by_file, total]


async def _frames_a_call(server: Server, revision: str, report: Path) -> dict[str, float]:
    """By file, in the order reached. A file that only a timer enters meanwhile is left out."""
    async with connect(server.port) as client:
        await client.greet(revision)
        for _ in range(CALLS):
            await client.call(server.contender.tool)
        await _signal(server, SIGUSR1, report)
        for _ in range(CALLS):
            await client.call(server.contender.tool)
        frames = await _signal(server, SIGUSR2, report)
    return {name: count / CALLS for name, count in frames.items() if count >= CALLS / 2}


async def _signal(server: Server, number: int, report: Path) -> dict[str, int]:
    report.unlink(missing_ok=True)
    server.root.send_signal(number)
    while not report.exists():
        await asyncio.sleep(0.01)
    return dict(json.loads(report.read_text()))
