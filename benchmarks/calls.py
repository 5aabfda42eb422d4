"""CPU and latency of a tools/call, with 16 connections each calling as fast as it is answered."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack

from benchmarks import BenchmarkError
from benchmarks.client import KEY, Client, connect
from benchmarks.contenders import DIRECT, FASTMCP, NGINX, STDIO, TIDEGATE, Contender
from benchmarks.process import Server, running
from benchmarks.report import Table
from benchmarks.workload import LEGACY, MODERN

CONTENDERS = {contender.name: contender for contender in (DIRECT, NGINX, FASTMCP, TIDEGATE, STDIO)}
CONNECTIONS = 16
WARM_UP_SHARE = 1 / 3
CPU = "CPU a call, µs"


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    tables = {revision: Table(f"tools/call, {revision} client") for revision in (MODERN, LEGACY)}
    added = Table("Latency added to a direct call, with one at a time")
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(running(DIRECT))
        servers = {}
        for name, contender in contenders.items():
            if contender is DIRECT:
                servers[name] = upstream
            else:
                servers[name] = await stack.enter_async_context(running(contender, upstream.port))
                await check_key_is_required(servers[name])

        for number in range(1, rounds + 1):
            print(f"Round {number} of {rounds}", file=sys.stderr)
            for revision, table in tables.items():
                for name, server in servers.items():
                    figures = await measure(server, revision, seconds)
                    if server is upstream:
                        del figures[CPU]  # The column is what a proxy costs, and here is none.
                    table.add(name, figures)
            alone = await one_at_a_time(upstream, seconds / 3)
            for name, server in servers.items():
                if server is not upstream and not server.contender.runs_the_upstream:
                    own = await one_at_a_time(server, seconds / 3)
                    added.add(name, {column: own[column] - alone[column] for column in own})

    for table in tables.values():
        table.add_ratio("CPU / FastMCP's", CPU, FASTMCP.name)
        table.add_ratio("CPU / nginx's", CPU, NGINX.name)
    return [*tables.values(), added]


async def check_key_is_required(server: Server) -> None:
    """A contender that skipped authentication would look cheaper than it is."""
    async with server.watched(), connect(server.port, "not-the-key") as client:
        response = await client.http("POST /mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"})
        if response.status != 401:
            raise BenchmarkError(f"a wrong key got HTTP {response.status}, not 401")


async def measure(server: Server, revision: str, seconds: float, bearer: str = KEY) -> dict[str, float]:
    tool, warm_up = server.contender.tool, seconds * WARM_UP_SHARE
    async with server.watched(warm_up + seconds), AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(server.port, bearer)) for _ in range(CONNECTIONS)]
        await asyncio.gather(*(client.greet(revision) for client in clients))
        await load(clients, tool, warm_up)

        # No call is in flight at either reading, so the CPU belongs to the counted calls alone.
        cpu_before, started = server.cpu_seconds(), time.perf_counter()
        latencies = await load(clients, tool, seconds)
        elapsed, cpu = time.perf_counter() - started, server.cpu_seconds() - cpu_before

        await asyncio.gather(*(client.leave() for client in clients))
    calls = len(latencies)
    return {
        CPU: cpu / calls * 1e6,
        "Calls a second": calls / elapsed,
        **percentiles(latencies),
    }


async def one_at_a_time(server: Server, seconds: float) -> dict[str, float]:
    async with server.watched(seconds), connect(server.port) as client:
        await client.greet(MODERN)
        return percentiles(await load([client], server.contender.tool, seconds))


def percentiles(latencies: list[float]) -> dict[str, float]:
    ordered = sorted(latencies)
    return {f"p{share}, ms": ordered[len(ordered) * share // 100] * 1e3 for share in (50, 99)}


async def load(clients: list[Client], tool: str, seconds: float) -> list[float]:
    """Keeps every client calling for `seconds`, and returns how long each call took."""
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds

    async def keep_calling(client: Client) -> None:
        while (started := time.perf_counter()) < deadline:
            await client.call(tool)
            latencies.append(time.perf_counter() - started)

    await asyncio.gather(*map(keep_calling, clients))
    return latencies
