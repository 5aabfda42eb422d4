"""`/search/mcp` with the real tools: its list, a search, calls while it indexes, and a batch."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from statistics import median

from benchmarks import BenchmarkError
from benchmarks.client import Client, connect
from benchmarks.contenders import Contender, configured, listing
from benchmarks.directory import calls_during
from benchmarks.process import Server, running
from benchmarks.report import Table
from benchmarks.scan import load
from benchmarks.upstream import SLOW_PATH
from benchmarks.workload import MODERN, TOOL, Json, arguments_for

CONTENDERS = {"500 tools": (500, True), "all, 1 server": (None, False), "all": (None, True)}
"""How many of the real tools, and whether each stays with its own server."""
BATCH = 15


async def run(contenders: dict[str, tuple[int | None, bool]], rounds: int, seconds: float) -> list[Table]:
    searches, beside = Table("Searches"), Table("One client's calls")
    batches = Table(f"Calls that take 100 ms: one, and {BATCH} in a batch")
    for most, are_apart in contenders.values():
        lists = real_lists(most, are_apart=are_apart)
        name = f"{sum(map(len, lists.values())):,} tools of {len(lists)} servers"
        async with running(listing(lists)) as upstream:
            gateway = in_front_of(lists)
            async with running(gateway, upstream.port) as server, searcher(server) as client:
                beside.add(f"{name}, idle", await calls_during(server, asyncio.sleep(1)))
                first = call(client, "search_tools", {"query": "anything"})
                beside.add(f"{name}, indexing", await calls_during(server, first))
                for _ in range(rounds):
                    figures = await search(client, lists) | await size_of_list(server, client)
                    searches.add(name, figures)
                    await time_batch(client, batches)
    batches.add_ratio("/ one", "ms", "one")
    return [searches, beside, batches]


def real_lists(most: int | None, *, are_apart: bool) -> dict[str, list[Json]]:
    pairs = [(one["server"], tool) for one in load("real-tools.json") for tool in one["tools"]]
    lists: dict[str, list[Json]] = {}
    for number, (server, tool) in enumerate(pairs[:most]):
        own = tool if are_apart else tool | {"name": f"{tool['name']}_{number}"}
        lists.setdefault(f"/{server}" if are_apart else "/all", []).append(own)
    return lists


def in_front_of(lists: dict[str, list[Json]]) -> Contender:
    paths = {"bench": "/mcp", "slow": SLOW_PATH} | {path[1:]: path for path in lists}
    return configured("tidegate", lambda url: {"servers": {name: {"url": url + paths[name]} for name in paths}})


@asynccontextmanager
async def searcher(server: Server) -> AsyncIterator[Client]:
    async with connect(server.port) as client:
        await client.greet(MODERN)
        client.path = "/search/mcp"
        yield client


async def call(client: Client, name: str, arguments: Json) -> Json:
    result = await client.request("tools/call", {"name": name, "arguments": arguments})
    if result.get("isError"):
        raise BenchmarkError(f"{name} failed: {result}")
    return result


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1e3


async def search(client: Client, lists: dict[str, list[Json]]) -> dict[str, float]:
    """Each query is the first 15 words of some tool's description."""
    texts = [tool["description"] for tools in lists.values() for tool in tools if tool.get("description")]
    queries = [" ".join(text.split()[:15]) or "none" for text in random.sample(texts, 200)]
    times = sorted([await timed(call(client, "search_tools", {"query": one})) for one in queries])
    return {"Median, ms": median(times), "p99, ms": times[len(times) * 99 // 100]}


async def size_of_list(server: Server, client: Client) -> dict[str, float]:
    async with connect(server.port) as plain:
        await plain.greet(MODERN)
        lists = [await one.request("tools/list", {}) for one in (client, plain)]
    short, whole = (len(json.dumps(one["tools"])) for one in lists)
    return {"List, bytes": short, "List, % of /mcp's": 100 * short / whole}


async def time_batch(client: Client, table: Table) -> None:
    slow = f"slow__{TOOL['name']}"
    calls = [{"name": slow, "arguments": arguments_for(number)} for number in range(BATCH)]
    table.add("one", {"ms": await timed(call(client, slow, arguments_for(0)))})
    began = time.perf_counter()
    results = (await call(client, "call_tools", {"calls": calls}))["structuredContent"]["results"]
    table.add("batch", {"ms": (time.perf_counter() - began) * 1e3})
    if not all(f"C-{number}-" in str(results[number]["content"]) for number in range(BATCH)):
        raise BenchmarkError(f"the batch gave {results}")
