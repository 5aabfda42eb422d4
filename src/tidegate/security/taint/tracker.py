"""Storing what a caller is about to read. If that fails, they do not get it."""

import logging
from collections.abc import Awaitable

from tidegate.core.call import Call, ReadLabels
from tidegate.core.labels import DataLabel
from tidegate.core.principal import Principal
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.security.taint.store import TaintStore
from tidegate.store.errors import DatabaseError, DatabaseUnavailable
from tidegate.store.sync import CacheSync

log = logging.getLogger(__name__)

UNTRUSTED = frozenset({DataLabel.UNTRUSTED})


def storage_failure(error: DatabaseError, *, may_have_run: bool) -> CallDenied:
    if not isinstance(error, DatabaseUnavailable):
        log.error("The guard cannot use the database. %s", error)
    what = "result was withheld" if may_have_run else "call was not made"
    advice = f"The {what}, because the gateway cannot check it. Tell the user."
    return CallDenied(Deny(Reason.GUARD_FAILED, advice, may_have_run))


class TaintTracker:
    def __init__(self, taints: TaintStore, cache_sync: CacheSync) -> None:
        self.taints = taints
        self.cache_sync = cache_sync

    async def catch_up(self) -> None:
        try:
            await self.cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=False) from None

    def is_stored(self, principal: Principal, read_labels: ReadLabels | None) -> bool:
        """Whether there is nothing to add, as is usual."""
        if read_labels is None or not read_labels.labels:
            return True
        return not self.cache_sync.is_stale and self.taints.is_replicated(principal, read_labels)

    async def taint(self, principal: Principal, read_labels: ReadLabels | None, call_id: str, *, has_run: bool) -> None:
        if read_labels is None or self.is_stored(principal, read_labels):
            return
        try:
            await self.cache_sync.refresh(only_if_stale=True)
            if not self.taints.is_replicated(principal, read_labels):
                await self.taints.add(principal, read_labels, call_id)
                await self.cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=has_run) from None

    def taint_for_call(self, call: Call, *, has_run: bool) -> Awaitable[None]:
        return self.taint(call.caller.principal, call.read_labels, call.id, has_run=has_run)

    async def taint_or_rpc_error(self, principal: Principal, read_labels: ReadLabels | None) -> None:
        """For what is no call, and so has no result in which to say that it was stopped."""
        try:
            await self.taint(principal, read_labels, "", has_run=True)
        except CallDenied as denied:
            raise RpcError(INTERNAL_ERROR, denied.verdict.advice) from None
