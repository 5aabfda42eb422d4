"""Running a command's work on the database, with the audit at hand to record it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.control import os_user
from tidegate.runtime.serving.control_socket import broadcast_command

if TYPE_CHECKING:
    from tidegate.security.audit.maintenance import AuditMaintenance
    from tidegate.store.database import Database
    from tidegate.store.secret import Secret

T = TypeVar("T")


class AdminContext(NamedTuple):
    database: "Database"
    audit_maintenance: "AuditMaintenance"
    secret: "Secret"

    async def record(self, action: str, **detail: Any) -> None:
        from tidegate.security.audit.writer import admin_entry

        await self.audit_maintenance.audit_writer.write(admin_entry(action, os_user(), **detail))


def run_admin(
    storage: StorageLocation, action: Callable[[AdminContext], Awaitable[T]], *, changes_secret: bool = False
) -> T:
    from tidegate.security.audit.backends import open_audit
    from tidegate.store.backends import open_database
    from tidegate.store.secret import load_secret

    async def run() -> T:
        secret = load_secret(storage)
        async with (
            open_database(storage) as database,
            open_audit(database, secret, changes_secret=changes_secret) as audit_maintenance,
        ):
            return await action(AdminContext(database, audit_maintenance, secret))

    return signals.run_async(run())


async def running_gateway_statuses(storage: StorageLocation) -> list[Object]:
    """Their status, for a command whose work only a gateway with the same secret can read."""
    from tidegate.store.secret import load_secret

    running = await broadcast_command(storage.folder, {"do": "status"})
    if any(one["secret_fingerprint"] != load_secret(storage).fingerprint for one in running):
        raise UserError(
            "The running gateway has another secret. Give this command the same TIDEGATE_SECRET, "
            "or stop the gateway first if you are changing it."
        )
    return running
