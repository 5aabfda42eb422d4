"""The context that every administrative action takes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.security.audit.backends import open_audit
from tidegate.security.audit.maintenance import AuditMaintenance
from tidegate.security.audit.writer import AuditWriter, admin_entry
from tidegate.store.backends import open_database
from tidegate.store.database import Database
from tidegate.store.secret import Secret, load_secret

T = TypeVar("T")


@dataclass(frozen=True)
class AdminContext:
    """What an action works on, and who acts. A running gateway makes one from its `Runtime`."""

    database: Database
    secret: Secret
    audit: AuditWriter
    user: str
    """Who acts, as the audit names them."""

    async def read(self, query: Callable[[AsyncConnection], Awaitable[T]]) -> T:
        async with self.database.read() as connection:
            return await query(connection)

    async def record(self, action: str, **detail: Any) -> None:
        """Audit an act that grants something. If this raises, the grant must not be made."""
        await self.audit.write(admin_entry(action, self.user, **detail))

    def record_later(self, action: str, **detail: Any) -> None:
        """Audit an act that takes something away, which a failing audit must not hold up."""
        self.audit.write_later(admin_entry(action, self.user, **detail))


@dataclass(frozen=True)
class StandaloneContext(AdminContext):
    """The context of a command, which has opened the audit itself and so can also sign and prune it."""

    audit_maintenance: AuditMaintenance


@asynccontextmanager
async def open_admin(
    storage: StorageLocation, user: str, *, changes_secret: bool = False
) -> AsyncIterator[StandaloneContext]:
    """Open the database and the audit, with or without a running gateway.

    Queued records are written on exit. If one cannot be, this raises, although its act has taken effect.
    """
    secret = load_secret(storage)
    async with (
        open_database(storage) as database,
        open_audit(database, secret, changes_secret=changes_secret) as maintenance,
    ):
        yield StandaloneContext(database, secret, maintenance.audit_writer, user, maintenance)
    if maintenance.audit_writer.lost:
        raise UserError("The audit record could not be written. The change itself is in force.")
