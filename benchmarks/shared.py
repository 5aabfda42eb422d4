"""A call's cost to the gateway with PostgreSQL and Valkey, with a rate, and with workers."""

import os
from dataclasses import replace

from benchmarks import calls
from benchmarks.contenders import TIDEGATE, Contender, configured
from benchmarks.report import Table
from benchmarks.workload import Json

RATE = {"limits": {"rate": "100000/second"}}
CONTENDERS = {
    "SQLite": (False, {}),
    "SQLite, with a rate": (False, RATE),
    "PostgreSQL and Valkey": (True, {}),
    "PostgreSQL and Valkey, with a rate": (True, RATE),
}


async def run(contenders: dict[str, tuple[bool, Json]], rounds: int, seconds: float) -> list[Table]:
    # Here, as they need what `scripts/setup --peers` installs.
    from tests.support.cluster import Valkey
    from tests.support.postgres import SECRET, fresh_database

    os.environ["TIDEGATE_SECRET"] = SECRET
    with Valkey() as valkey:
        chosen = {}
        for name, (is_shared, settings) in contenders.items():
            shared = {"database": fresh_database().url, "cache": valkey.url} if is_shared else {}
            chosen[name] = _with(name, settings | shared)
        chosen["2 workers"] = replace(TIDEGATE, command=lambda *given: [*TIDEGATE.command(*given), "--workers", 2])
        tables = await calls.run(chosen, rounds, seconds)
    for table in tables:
        table.add_ratio("CPU / SQLite's", calls.CPU, "SQLite")
    return tables


def _with(name: str, settings: Json) -> Contender:
    return configured(name, lambda url: {"servers": {"bench": {"url": f"{url}/mcp"}}} | settings)
