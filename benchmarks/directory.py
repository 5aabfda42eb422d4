"""A directory of 10,000 users: a lookup, and the calls made while a group of 5,000 changes."""

import asyncio
import sys
import time
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from statistics import median
from urllib.parse import quote

import msgspec

from benchmarks import BenchmarkError
from benchmarks.client import Client, connect
from benchmarks.contenders import DIRECT, TIDEGATE, Contender, tidegate
from benchmarks.process import Server, running
from benchmarks.report import Table
from benchmarks.workload import MODERN, Json

FEW_USERS, USERS, MEMBERS = 100, 10_000, 5_000
LOOKUP, LONGEST = "Lookup by userName, ms", "Longest call, ms"

_TOKEN = "the-token-of-the-benchmarks-directory"
_WITH_SCIM = partial(tidegate, more_auth=f"scim: {{token: {_TOKEN}}}")
CONTENDERS = {TIDEGATE.name: replace(TIDEGATE, command=_WITH_SCIM)}


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    lookups, changes = Table("Lookups"), Table("One client's calls, beside changes to a group")
    ids: list[str] = []
    async with (
        running(DIRECT) as upstream,
        running(contenders[TIDEGATE.name], upstream.port) as server,
        connect(server.port, _TOKEN) as scim,
    ):
        for size in (FEW_USERS, USERS):
            print(f"Adding {size:,} users", file=sys.stderr)
            for number in range(len(ids), size):
                ids.append((await ask(scim, "POST /Users", {"userName": f"user-{number}"}))["id"])
            for _ in range(rounds):
                lookups.add(f"{size:,} users", {LOOKUP: await look_up(scim, ids)})
        group = (await ask(scim, "POST /Groups", {"displayName": "everybody"}))["id"]
        for _ in range(rounds):
            changes.add("no change", await calls_during(server, asyncio.sleep(seconds)))
            for name, patch in patches(ids[:MEMBERS], ids[-1]).items():
                line = f"PATCH /Groups/{group}?excludedAttributes=members"
                changes.add(name, await calls_during(server, ask(scim, line, patch)))
    lookups.add_ratio(f"/ with {FEW_USERS} users", LOOKUP, f"{FEW_USERS} users")
    return [lookups, changes]


def patches(members: list[str], another: str) -> dict[str, Json]:
    def patch(op: str, ids: list[str]) -> Json:
        values = [{"value": one} for one in ids]
        return {"Operations": [{"op": op, "path": "members", "value": values}]}

    return {
        f"add {MEMBERS:,}": patch("add", members),
        "add one more": patch("add", [another]),
        "remove them all": patch("remove", [*members, another]),
    }


async def look_up(scim: Client, ids: list[str]) -> float:
    times = []
    for number in range(0, len(ids), len(ids) // FEW_USERS):
        query, started = quote(f'userName eq "USER-{number}"'), time.perf_counter()
        found = await ask(scim, f"GET /Users?filter={query}")
        times.append(time.perf_counter() - started)
        if [user["id"] for user in found["Resources"]] != [ids[number]]:
            raise BenchmarkError(f"the lookup of user-{number} found {found}")
    return median(times) * 1e3


async def calls_during(server: Server, work: Awaitable[object]) -> dict[str, float]:
    times = []
    async with connect(server.port) as client:
        await client.greet(MODERN)
        began, working = time.perf_counter(), asyncio.ensure_future(work)
        while not working.done():
            started = time.perf_counter()
            await client.call(server.contender.tool)
            times.append(time.perf_counter() - started)
        await working
        took = time.perf_counter() - began
    return {
        "Took, ms": took * 1e3,
        "Median call, ms": median(times) * 1e3,
        LONGEST: max(times) * 1e3,
    }


async def ask(scim: Client, line: str, body: Json | None = None) -> Json:
    response = await scim.http(line.replace(" /", " /scim/v2/", 1), body)
    if response.status >= 300:
        raise BenchmarkError(f"{line} got HTTP {response.status}: {response.body!r}")
    answer: Json = msgspec.json.decode(response.body)
    return answer
