"""The ledger, and which of its records a command is about."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from tidegate.admin.actions.context import run_admin
from tidegate.config.storage_location import SQLITE_FILE, StorageLocation
from tidegate.config.units import parse_duration, parse_timestamp
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError

if TYPE_CHECKING:
    from tidegate.security.audit.store import AuditStore


@contextmanager
def open_audit_store(storage: StorageLocation) -> Iterator["AuditStore"]:
    """With all that has been recorded so far on its chain."""
    audit_store: AuditStore
    if storage.postgres:
        from tidegate.security.audit.postgres.store import PostgresAuditStore

        run_admin(storage, lambda desk: asyncio.sleep(0))
        audit_store = PostgresAuditStore(storage.postgres)
    elif (file := storage.folder / SQLITE_FILE).exists():
        from tidegate.security.audit.sqlite.store import SqliteAuditStore

        audit_store = SqliteAuditStore(file, blocking=True)
    else:
        raise UserError(f"There is no audit in {storage.folder}. Name the gateway's config, or its --data.")
    with closing(audit_store):
        yield audit_store


def build_filters(
    exact: dict[str, str | None], tool: str | None, since: str | None, until: str | None
) -> list[tuple[str, Any]]:
    if not "".join(filter(None, [tool, *exact.values()])).isprintable():
        raise UserError("A filter has a character that cannot be printed.")
    # Both databases fold ASCII alone.
    filters = [(f'lower("{column}") = ?', value.encode().lower().decode()) for column, value in exact.items() if value]
    if tool:
        filters.append(("tool LIKE ? ESCAPE '!'", re.sub("[!%_]", r"!\g<0>", tool).replace("*", "%")))
    times = (("time >= ?", since), ("time < ?", until))
    return filters + [(condition, parse_time(text)) for condition, text in times if text]


def parse_time(text: str) -> str:
    if not text.isdigit() and (age := parse_duration(text)):
        return timestamp(max(time.time() - age, 0))
    try:
        return timestamp(parse_timestamp(text))
    except ValueError:
        raise UserError("Give a time like 2026-12-01 or 2026-12-01T09:30, or an age like 2h.") from None
