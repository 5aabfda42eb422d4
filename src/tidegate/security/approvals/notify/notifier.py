"""Queues the deliveries of each new hold, and sends those that are due, whichever process queued them."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from math import inf

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.live import LiveConfig
from tidegate.config.model import Config
from tidegate.core import clock
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.principal import Principal
from tidegate.core.tasks import TaskSet, wait_until_set
from tidegate.security.approvals.notify import outbox
from tidegate.security.approvals.notify.messages import MessageTarget
from tidegate.security.approvals.notify.outbox import Delivery
from tidegate.security.approvals.notify.target import Target
from tidegate.security.approvals.notify.webhook import WEBHOOK_ID, WebhookTarget
from tidegate.security.approvals.store import PAGE_PATH, Approval
from tidegate.store.database import Database
from tidegate.store.errors import DatabaseError
from tidegate.store.secret import Secret

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
"""How soon a gateway finds what another process has left unsent."""
LEASE_SECONDS = 9.0
"""How long the deliveries of a process that crashed stay its own. A live one renews its lease."""
MAX_RETRY_SECONDS = 60
SERVICE_EXIT_SECONDS, COMMAND_EXIT_SECONDS = 2.0, 10.0
"""How long an exit waits for deliveries. A service will start again, and a command may be the only sender there is."""


class Notifier:
    """Each target has one batch under way at most, in a task of its own. With no target, nothing runs."""

    def __init__(
        self,
        live: LiveConfig,
        database: Database,
        secret: Secret,
        public_url: PublicUrl,
        with_groups: Callable[[Principal], Principal],
    ) -> None:
        self._live = live
        self._database = database
        self._secret = secret
        self._public_url = public_url
        self._with_groups = with_groups
        self._targets: dict[str, Target] = {}
        self._callers: list[tuple[str, frozenset[str]]] = []
        """Targets' ids, each with the tags of those whose holds it is told of."""
        self._sending: set[str] = set()
        self._failing: set[str] = set()
        self._tasks = TaskSet()
        self._wake = asyncio.Event()
        self._has_queued = False
        self._exit_deadline = inf
        self._configure(live.current)
        live.on_reloaded.append(self._configure)

    async def enqueue(self, principal: Principal, connection: AsyncConnection, approval: Approval) -> None:
        """Queue a new hold's deliveries, in the transaction that creates it. Call `wake` once that is committed."""
        tags = self._with_groups(principal).tags
        if target_ids := {target_id for target_id, callers in self._callers if not tags.isdisjoint(callers)}:
            await outbox.enqueue(connection, approval, target_ids, self._public_url.base)

    def wake(self) -> None:
        """Send what is due now, and once more before the process ends."""
        self._has_queued = True
        self._wake.set()

    async def failing_targets(self, connection: AsyncConnection) -> list[str]:
        """Name the targets that could not be told of a hold that is still open."""
        names = []
        for target in self._targets.values():
            unsent = await outbox.select_deliveries(connection, target.id, only_unsent=True)
            names += [target.name] * any(delivery.is_open and delivery.failures for delivery in unsent)
        return names

    @asynccontextmanager
    async def running(self, *, is_service: bool) -> AsyncIterator[None]:
        """Deliver in the background for the length of the block."""
        self._wake.clear()  # A command that holds nothing is mostly over before the first poll, and sends nothing.
        task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            # The task is not cancelled, because cancelling a query closes its connection.
            self._exit_deadline = clock.monotonic() + (SERVICE_EXIT_SECONDS if is_service else COMMAND_EXIT_SECONDS)
            self._wake.set()
            await asyncio.wait([task])
            await self._tasks.cancel()

    def _configure(self, config: Config) -> None:
        known, self._targets, self._callers = self._targets, {}, []
        if webhook := config.guard.webhook:
            self._targets[WEBHOOK_ID] = WebhookTarget(webhook, self._database, self._page_url)
            self._callers.append((WEBHOOK_ID, frozenset({"*"})))
        for item in config.guard.notify:
            # Keyed, so that the database gives no way to test guesses at a URL's password.
            target_id = hmac.digest(self._secret.derive_key("notify target 1"), item.url.encode(), "sha256").hex()[:32]
            target = known.get(target_id) or MessageTarget(target_id, item, self._database, self._page_url)
            self._targets[target_id], target.name = target, item.name
            self._callers.append((target_id, item.callers))
        self._wake.set()

    def _page_url(self, delivery: Delivery) -> str:
        base = self._live.current.public_url or self._public_url.base or delivery.base_url
        return base and base + PAGE_PATH

    async def _run(self) -> None:
        next_at = inf
        while True:
            if self._targets:
                await wait_until_set(self._wake, min(POLL_SECONDS, next_at - clock.time()))
            else:
                await self._wake.wait()
            if self._exit_deadline < inf:
                break
            next_at = await self._start_due(is_last=False)
        while (left := self._exit_deadline - clock.monotonic()) > 0:
            self._wake.clear()
            if self._has_queued:
                await self._start_due(is_last=True)
            if not (self._sending or self._wake.is_set()):
                break
            await wait_until_set(self._wake, left)

    async def _start_due(self, *, is_last: bool) -> float:
        """Start to send what is due. Returns when more will be."""
        self._wake.clear()
        next_at = inf
        if not self._targets:
            return next_at
        try:
            async with self._database.read() as connection:
                waiting = await outbox.select_unsent_targets(connection, WEBHOOK_ID)
            for target in [target for target in self._targets.values() if target.id in waiting - self._sending]:
                next_at = min(next_at, await self._start_batch(target, is_last=is_last))
        except DatabaseError:
            pass  # The caches report a database that is away, and the next poll tries again.
        except Exception:
            log.exception("The queue of notifications cannot be read.")
        return next_at

    async def _start_batch(self, target: Target, *, is_last: bool) -> float:
        async with self._database.read() as connection:
            plan = await target.plan(connection, is_last=is_last)
        if plan.batch:
            async with self._database.write() as connection:  # Again, now that no other process can take it.
                plan = await target.plan(connection, is_last=is_last)
                await outbox.update(connection, target.id, plan.batch, leased_until=clock.time() + LEASE_SECONDS)
        if not plan.batch:
            return plan.next_at
        self._sending.add(target.id)
        self._tasks.spawn(self._deliver(target, plan.batch))
        return inf

    async def _deliver(self, target: Target, batch: Sequence[Delivery]) -> None:
        """Send a batch, and renew its lease meanwhile. If the outcome cannot be stored, the batch goes again."""
        sending = asyncio.create_task(target.send(batch))
        try:
            while not (await asyncio.wait([sending], timeout=LEASE_SECONDS / 3))[0]:
                with suppress(DatabaseError):
                    async with self._database.write() as connection:
                        await outbox.update(connection, target.id, batch, leased_until=clock.time() + LEASE_SECONDS)
            with suppress(DatabaseError):
                await self._record_outcome(target, batch, sending.result())
        finally:
            sending.cancel()
            self._sending.discard(target.id)
            self._wake.set()

    async def _record_outcome(self, target: Target, batch: Sequence[Delivery], problems: dict[str, str]) -> None:
        if problems and target.id not in self._failing:
            message = "%s was not told of a held call: %s. A running gateway tries again for as long as the call waits."
            log.warning(message, target.name, next(iter(problems.values())))
        (self._failing.add if problems else self._failing.discard)(target.id)
        now, failed = clock.time(), [one for one in batch if one.approval_id in problems]
        async with self._database.write() as connection:
            sent = [one for one in batch if one.approval_id not in problems]
            await outbox.update(connection, target.id, sent, sent_at=now)
            for failures in {one.failures for one in failed}:
                retry = {"due_at": now + min(2**failures, MAX_RETRY_SECONDS), "leased_until": 0}
                alike = [one for one in failed if one.failures == failures]
                await outbox.update(connection, target.id, alike, failures=failures + 1, **retry)
