"""CPU a call with 10 access rules and with 1,000, all of them for the caller and its server."""

from dataclasses import replace
from functools import partial

from benchmarks import calls
from benchmarks.contenders import TIDEGATE, Contender, tidegate
from benchmarks.report import Table


def with_rules(count: int) -> Contender:
    """One of them has a condition that each call must pass."""
    rules = ['{allow: "bench__*", to: user:bench, when: args.limit <= 100}']
    rules += [f'{{deny: "bench__other_{number}_*", to: "*"}}' for number in range(count - 1)]
    access = "access:\n" + "".join(f"  - {rule}\n" for rule in rules)
    return replace(TIDEGATE, name=f"{count} rules", command=partial(tidegate, more_config=access))


CONTENDERS = {one.name: one for one in (TIDEGATE, with_rules(10), with_rules(1000))}


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    tables = await calls.run(contenders, rounds, seconds)
    for table in tables:
        table.add_ratio("CPU / 10 rules'", calls.CPU, "10 rules")
    return tables
