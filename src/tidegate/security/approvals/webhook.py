"""Announces a held call to a webhook, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import logging

from tidegate.config.guard import WebhookConfig
from tidegate.core import clock
from tidegate.core.net.safe_fetch import AllowedHosts, FetchError, fetch
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import encode
from tidegate.security.approvals.store import Approval

log = logging.getLogger(__name__)

MAX_PENDING_DELIVERIES = 200
RETRY_DELAYS = (0, 1, 10, 60)


class WebhookSender:
    """Delivers announcements in the background, with retries. When too many are pending, new ones are dropped."""

    def __init__(self) -> None:
        self.background = TaskSet()

    def send(self, webhook: WebhookConfig, approval: Approval, url: str | None) -> None:
        """Queue an announcement. It has none of the call's arguments, which only a signed-in approver may see."""
        data = {
            "id": approval.id,
            "user": approval.taint_key.person,
            "client": approval.taint_key.client,
            "tool": approval.summary.subject,
            "reason": approval.summary.reason,
            "url": url,
            "expires_at": clock.timestamp(approval.expires_at),
        }
        event = {"type": "approval.pending", "timestamp": clock.timestamp(approval.created_at)}
        if len(self.background) >= MAX_PENDING_DELIVERIES:
            log.warning("The webhook is too slow, and is not told of %s.", approval.id)
        else:
            self.background.spawn(_deliver(webhook, approval.id, encode(event | {"data": data})))


async def _deliver(webhook: WebhookConfig, event_id: str, body: bytes) -> None:
    for delay in RETRY_DELAYS:
        await asyncio.sleep(delay)
        now = str(int(clock.time()))
        signature = hmac.digest(webhook.key, f"{event_id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": event_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            response = await fetch(webhook.url, AllowedHosts.from_urls(webhook.url), body, headers)
            if 200 <= response.status < 300:
                return
            problem = f"{response.host} answered HTTP {response.status}"
        except FetchError as error:
            problem = str(error)
    log.warning("The webhook was not told of %s: %s.", event_id, problem)
