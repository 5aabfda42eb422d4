"""Runs an administrative action for a command, as the user at the terminal."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.admin.actions.context import AdminContext, StandaloneContext, open_admin
from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.core.wire.codec import Object
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.control_socket import broadcast_command, os_user
from tidegate.store.secret import load_secret

T = TypeVar("T")
Args = TypeVarTuple("Args")


def run_admin(
    storage: StorageLocation,
    action: Callable[[StandaloneContext, *Args], Awaitable[T]],
    *args: *Args,
    changes_secret: bool = False,
) -> T:
    """Open the database and the audit, and return the result of `action(context, *args)`."""

    async def run() -> T:
        async with open_admin(storage, os_user(), changes_secret=changes_secret) as admin:
            return await action(admin, *args)

    return signals.run_async(run())


def run_query(storage: StorageLocation, query: Callable[[AsyncConnection], Awaitable[T]]) -> T:
    """Open the database, and return the result of one read."""
    return run_admin(storage, AdminContext.read, query)


async def running_gateway_statuses(storage: StorageLocation) -> list[Object]:
    """Ask each running gateway for its status, and fail if one has another secret.

    Such a gateway could not read what this command is about to write.
    """
    running = await broadcast_command(storage.folder, {"do": "status"})
    if any(status["secret_fingerprint"] != load_secret(storage).fingerprint for status in running):
        raise UserError(
            "The running gateway has another secret. Give this command the same TIDEGATE_SECRET, "
            "or stop the gateway first if you are changing it."
        )
    return running
