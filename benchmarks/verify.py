"""Time and peak memory of `tidegate audit verify`, as the audit grows a hundredfold."""

import asyncio
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks import BenchmarkError
from benchmarks.contenders import ROOT
from benchmarks.process import new_folder
from benchmarks.report import Table
from benchmarks.workload import arguments_for
from tidegate.audit.keeper import open_audit
from tidegate.audit.records import Entry
from tidegate.config.model import AuditConfig
from tidegate.core.clock import new_id, timestamp
from tidegate.store.database import open_database
from tidegate.store.secret import load_secret
from tidegate.wire.codec import encode

CONTENDERS = {f"{count:,} records": count for count in (10_000, 1_000_000)}


async def run(contenders: dict[str, int], rounds: int, seconds: float) -> list[Table]:
    table = Table("audit verify")
    for name, count in contenders.items():
        with new_folder() as folder:
            await fill(folder, count)
            for _ in range(rounds):
                table.add(name, await measure(folder))
    return [table]


async def fill(folder: Path, count: int) -> None:
    async with (
        open_database(folder) as database,
        open_audit(database.path, load_secret(folder), AuditConfig()) as keeper,
    ):
        for number in range(1, count + 1):
            detail = encode({"arguments": arguments_for(number)}).decode()
            call = ("bench", "key", "tools/call", "bench", "bench__find_orders", None, detail)
            committed = keeper.trail.write(Entry(timestamp(), "call", new_id(), *call))
            if number % 1000 == 0:
                await committed


async def measure(folder: Path) -> dict[str, float]:
    command = [ROOT / ".venv/bin/tidegate", "audit", "verify", "--data", folder]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.02)
    if process.returncode:
        raise BenchmarkError("the audit did not verify")
    return {"Seconds": time.perf_counter() - began, "Peak RSS, MB": peak / 1e6}
