"""Tells an item of `guard.notify` of held calls. Holds that come close together share a message."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.grants import select_client_names
from tidegate.config.notify import NotifyTarget
from tidegate.core import clock
from tidegate.core.net.apprise_client import AppriseClient, AppriseError
from tidegate.security.approvals.notify.outbox import Delivery, select_deliveries
from tidegate.security.approvals.notify.target import Plan
from tidegate.security.approvals.notify.wording import MAX_LISTED, compose
from tidegate.security.approvals.store import select_by_ids
from tidegate.store.database import Database

MAX_MESSAGES_PER_MINUTE = 6
MAX_HOLDS_PER_MESSAGE = 10_000
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 5, 300


class MessageTarget:
    """Its pace is worked out from the outbox alone, so it holds across restarts and replicas."""

    def __init__(
        self, target_id: str, config: NotifyTarget, database: Database, page_url: Callable[[Delivery], str]
    ) -> None:
        self.id, self.name = target_id, config.name
        self._client = AppriseClient(config.url)
        self._database = database
        self._page_url = page_url

    async def plan(self, connection: AsyncConnection, *, is_last: bool) -> Plan:
        deliveries, now = await select_deliveries(connection, self.id, only_unsent=False), clock.time()
        unsent = [one for one in deliveries if one.is_open and one.sent_at is None]
        opens_at = _rate_limit_end(deliveries)
        if is_last and any(not one.failures and one.leased_until <= now for one in unsent):
            times = {one: max(opens_at, one.leased_until) for one in unsent}
        else:
            # One message at a time, and a service that fails gets none before its retry is due.
            opens_at = max([opens_at, *(max(one.due_at, one.leased_until) for one in unsent)])
            pauses = _pause_ends(deliveries)
            times = {one: max(opens_at, pauses.get(one.person, 0)) for one in unsent}
        due = [one for one, time in times.items() if time <= now]
        return Plan(due[:MAX_HOLDS_PER_MESSAGE], min(times.values(), default=inf))

    async def send(self, batch: Sequence[Delivery]) -> dict[str, str]:
        # Each person's first hold comes before anyone's second, so that one flood hides nobody else's.
        firsts = {delivery.person: delivery for delivery in reversed(batch)}
        listed = sorted(batch, key=lambda delivery: delivery is not firsts[delivery.person])[:MAX_LISTED]
        async with self._database.read() as connection:
            held = await select_by_ids(connection, [delivery.approval_id for delivery in listed])
            app_names = await select_client_names(connection, {approval.taint_key.client for approval in held})
        try:
            await self._client.send(*compose(held, len(batch), app_names, max(map(self._page_url, batch))))
        except AppriseError as error:
            return {delivery.approval_id: str(error) for delivery in batch}
        return {}


def _rate_limit_end(deliveries: Sequence[Delivery]) -> float:
    latest = sorted({one.sent_at for one in deliveries if one.sent_at})[-MAX_MESSAGES_PER_MINUTE:]
    return latest[0] + 60 if len(latest) == MAX_MESSAGES_PER_MINUTE else 0


def _pause_ends(deliveries: Sequence[Delivery]) -> dict[str, float]:
    """Return when each person's next hold may be announced. The pause doubles with each message that is unanswered."""
    unanswered: defaultdict[str, set[float]] = defaultdict(set)
    for delivery in deliveries:
        if delivery.is_open and delivery.sent_at:
            unanswered[delivery.person].add(delivery.sent_at)
    return {
        person: max(times) + min(FIRST_PAUSE_SECONDS * 2 ** (len(times) - 1), MAX_PAUSE_SECONDS)
        for person, times in unanswered.items()
    }
