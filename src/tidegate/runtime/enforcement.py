"""Applies a block or a deactivation to what is already running. New requests are checked as they come."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.directory import Directory
from tidegate.core.call import Call, Caller
from tidegate.core.principal import Principal
from tidegate.core.tasks import TaskSet
from tidegate.pipeline.context import RESPONSE_TIMEOUT
from tidegate.pipeline.pipeline import Pipeline
from tidegate.security.guards.access import BlockList
from tidegate.security.guards.block_store import select_blocks
from tidegate.upstream.manager import UpstreamManager

_DEBOUNCE_SECONDS = 0.1


@dataclass(eq=False)
class AccessEnforcer:
    """Cancels the calls, and closes the sessions, of callers who have lost access. Changes are debounced."""

    pipeline: Pipeline
    upstreams: UpstreamManager
    blocks: BlockList
    directory: Directory
    background: TaskSet

    def __post_init__(self) -> None:
        self.on_shut_out: list[Callable[[Callable[[Caller], bool]], None]] = []
        """Each closes the sessions and streams of the callers that its argument picks."""
        self._is_scheduled = False
        self._last_notified: dict[Principal, object] = {}
        self.directory.on_changed.append(self._schedule)

    async def load_blocks(self, connection: AsyncConnection, since: int) -> None:
        """Load the block list from the database, as a loader of `CacheSync`."""
        targets = {block.target for block in await select_blocks(connection)}
        if targets != self.blocks.targets:
            self.blocks.replace(targets)
            self._schedule()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.background.spawn(self._enforce())

    async def _enforce(self) -> None:
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        self._is_scheduled = False
        cancelled = self.pipeline.in_flight.cancel_where(self._must_stop)
        self.upstreams.suspended_calls.cancel_where(self._must_stop)
        if cancelled:  # Let them send their denials before the streams close.
            await asyncio.wait(cancelled, timeout=RESPONSE_TIMEOUT)
        for callback in self.on_shut_out:
            callback(self._is_shut_out)
        before, self._last_notified = self._last_notified, {}
        self.upstreams.notification_hub.notify_all_changed(partial(self._has_other_access, before))

    def _is_shut_out(self, caller: Caller) -> bool:
        return (
            self.blocks.blocks_principal(caller.principal)
            or self.blocks.blocks_server(caller.server or "")
            or self.directory.is_deactivated(caller.principal.user)
        )

    def _must_stop(self, call: Call) -> bool:
        return self._is_shut_out(call.caller) or not self.pipeline.still_allows(call)

    def _has_other_access(self, before: Mapping[Principal, object], principal: Principal) -> bool:
        """Whether a principal's access may have changed. A directory changes all day, mostly for other people."""
        now = self._last_notified[principal] = self.blocks.targets, self.directory.with_groups(principal)
        return now != before.get(principal)
