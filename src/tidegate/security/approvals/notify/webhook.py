"""Posts an event for each held call to a webhook, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
from collections.abc import Callable, Sequence
from math import inf

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.guard import WebhookConfig
from tidegate.core import clock
from tidegate.core.net.safe_fetch import AllowedHosts, FetchError, fetch
from tidegate.core.wire.codec import encode
from tidegate.security.approvals.notify.outbox import Delivery, select_deliveries
from tidegate.security.approvals.notify.target import Plan
from tidegate.security.approvals.store import Approval, select_by_ids
from tidegate.store.database import Database

WEBHOOK_ID = "webhook"
"""There is one webhook, so its queue outlasts a change of its URL."""
MAX_CONCURRENT_POSTS = 20


class WebhookTarget:
    """Each event is tried once even if its hold is decided first, and is retried only while the hold is open."""

    id, name = WEBHOOK_ID, "The webhook"

    def __init__(self, config: WebhookConfig, database: Database, page_url: Callable[[Delivery], str]) -> None:
        self._config = config
        self._database = database
        self._page_url = page_url

    async def plan(self, connection: AsyncConnection, *, is_last: bool) -> Plan:
        unsent, now = await select_deliveries(connection, self.id, only_unsent=True), clock.time()
        times = {one: max(one.due_at, one.leased_until) for one in unsent if one.is_open or not one.failures}
        # New events go first, so that some which the receiver always refuses do not hold up the rest.
        due = sorted((one for one, time in times.items() if time <= now), key=lambda one: one.due_at)
        return Plan(due[:MAX_CONCURRENT_POSTS], min(times.values(), default=inf))

    async def send(self, batch: Sequence[Delivery]) -> dict[str, str]:
        pages = {delivery.approval_id: self._page_url(delivery) for delivery in batch}
        async with self._database.read() as connection:
            held = await select_by_ids(connection, pages)
        problems = await asyncio.gather(*(self._post(one.id, _event(one, pages[one.id])) for one in held))
        return {approval.id: problem for approval, problem in zip(held, problems, strict=True) if problem}

    async def _post(self, event_id: str, body: bytes) -> str | None:
        webhook, now = self._config, str(int(clock.time()))
        signature = hmac.digest(webhook.key, f"{event_id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": event_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            response = await fetch(webhook.url, AllowedHosts.from_urls(webhook.url), body, headers)
        except FetchError as error:
            return str(error)
        return None if 200 <= response.status < 300 else f"{response.host} answered HTTP {response.status}"


def _event(approval: Approval, page_url: str) -> bytes:
    """Build the event. It has none of the call's arguments, which only a signed-in approver may see."""
    data = {
        "id": approval.id,
        "user": approval.taint_key.person,
        "client": approval.taint_key.client,
        "tool": approval.summary.subject,
        "reason": approval.summary.reason,
        "url": f"{page_url}/{approval.id}" if page_url else None,
        "expires_at": clock.timestamp(approval.expires_at),
    }
    return encode({"type": "approval.pending", "timestamp": clock.timestamp(approval.created_at), "data": data})
