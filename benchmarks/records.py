"""An audit of any size, written as the gateway writes it."""

from pathlib import Path

from benchmarks.workload import arguments_for
from tidegate.config.storage_location import StorageLocation
from tidegate.core.clock import new_id, timestamp
from tidegate.core.wire.codec import encode
from tidegate.security.audit.backends import open_audit
from tidegate.security.audit.records import AuditEntry
from tidegate.store.backends import open_database
from tidegate.store.secret import load_secret


async def fill(folder: Path, count: int) -> str:
    """Two records for each call. Gives the id of the first call."""
    first = call_id = new_id()
    async with (
        open_database(StorageLocation(folder)) as database,
        open_audit(database, load_secret(StorageLocation(folder))) as keeper,
    ):
        for number in range(1, count // 2 + 1):
            call = (call_id, f"user-{number % 100}", "key", "tools/call", "bench", "bench__find")
            arguments = encode({"arguments": arguments_for(number)}).decode()
            keeper.audit_writer.write_later(AuditEntry(timestamp(), "call", *call, None, arguments))
            outcome, took = "ok" if number % 50 else "tool_error", f'{{"ms":{number % 700}}}'
            committed = keeper.audit_writer.write(AuditEntry(timestamp(), "outcome", *call, outcome, took))
            if number % 500 == 0:
                await committed
            call_id = new_id()
    return first
