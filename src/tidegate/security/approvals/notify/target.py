"""What the notifier needs of something that is told of holds."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.security.approvals.notify.outbox import Delivery


class Plan(NamedTuple):
    batch: Sequence[Delivery]
    """What to send now."""
    next_at: float
    """When more will be due. Infinity if nothing else waits."""


class Target(Protocol):
    id: str
    """Its name in the outbox."""
    name: str
    """Its name in the log."""

    async def plan(self, connection: AsyncConnection, *, is_last: bool) -> Plan:
        """Choose what to send. `is_last` says that the process is ending, and cannot wait for a better time."""

    async def send(self, batch: Sequence[Delivery]) -> dict[str, str]:
        """Send a batch. Returns the approval id of each delivery that failed, with the reason."""
