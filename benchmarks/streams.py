"""What 1,000 idle listen streams cost: CPU, memory, and the calls that are made beside them."""

import asyncio
import resource
import sys
from contextlib import AsyncExitStack

from benchmarks import BenchmarkError, calls
from benchmarks.client import connect
from benchmarks.contenders import DIRECT, TIDEGATE, Contender
from benchmarks.process import Server, running
from benchmarks.report import Table
from benchmarks.workload import MODERN

CONTENDERS = {TIDEGATE.name: TIDEGATE}
STREAMS = 1000
IDLE_SECONDS = 30
"""Two of each stream's keep-alive comments."""


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4 * STREAMS, most_files), most_files))
    table = Table(f"{STREAMS:,} idle listen streams")
    async with running(DIRECT) as upstream:
        for number in range(1, rounds + 1):
            print(f"Round {number} of {rounds}", file=sys.stderr)
            for name, contender in contenders.items():
                async with running(contender, upstream.port) as server:
                    table.add(name, await measure(server, seconds))
    return [table]


async def measure(server: Server, seconds: float) -> dict[str, float]:
    alone = await calls.measure(server, MODERN, seconds)
    before = server.resident_bytes()
    async with AsyncExitStack() as stack:
        async with server.watched():
            clients = [
                await stack.enter_async_context(connect(server.port)) for _ in range(STREAMS)
            ]
            for client in clients:
                client.headers["MCP-Protocol-Version"] = MODERN
                await client.listen()
        await asyncio.sleep(2)
        cpu_before = server.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        idle_cpu, grown = server.cpu_seconds() - cpu_before, server.resident_bytes() - before
        beside = await calls.measure(server, MODERN, seconds)
        if not all(client.is_open for client in clients):
            raise BenchmarkError("a stream was closed")
    return {
        "Idle CPU, % of a core": idle_cpu / IDLE_SECONDS * 100,
        "Memory a stream, kB": grown / STREAMS / 1000,
        "CPU a call / with no streams": beside[calls.CPU] / alone[calls.CPU],
    }
