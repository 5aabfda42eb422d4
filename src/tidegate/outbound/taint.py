"""Storing what a caller is about to read. If that fails, they do not get it."""

import logging
from collections.abc import Awaitable

from tidegate.approvals.taints import Taints
from tidegate.core.call import Call, Exposure
from tidegate.core.labels import Holds
from tidegate.core.principal import Principal
from tidegate.core.verdict import Deny, Reason, Stopped
from tidegate.store.faults import DatabaseError, Unreachable
from tidegate.store.following import Follower
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError

log = logging.getLogger(__name__)

UNTRUSTED = frozenset({Holds.UNTRUSTED})


def unstorable(error: DatabaseError, *, may_have_run: bool) -> Stopped:
    if not isinstance(error, Unreachable):
        log.error("The guard cannot use the database. %s", error)
    what = "result was withheld" if may_have_run else "call was not made"
    advice = f"The {what}, because the gateway cannot check it. Tell the user."
    return Stopped(Deny(Reason.GUARD_FAILED, advice, may_have_run))


class Exposer:
    def __init__(self, taints: Taints, follower: Follower) -> None:
        self.taints = taints
        self.follower = follower

    async def catch_up(self) -> None:
        try:
            await self.follower.catch_up(only_if_behind=True)
        except DatabaseError as error:
            raise unstorable(error, may_have_run=False) from None

    def is_stored(self, principal: Principal, exposure: Exposure | None) -> bool:
        """Whether there is nothing to add, as is usual."""
        if exposure is None or not exposure.holds:
            return True
        return not self.follower.is_behind and self.taints.covers_everywhere(principal, exposure)

    async def taint(
        self, principal: Principal, exposure: Exposure | None, call_id: str, *, has_run: bool
    ) -> None:
        if exposure is None or self.is_stored(principal, exposure):
            return
        try:
            await self.follower.catch_up(only_if_behind=True)
            if not self.taints.covers_everywhere(principal, exposure):
                await self.taints.add(principal, exposure, call_id)
                await self.follower.catch_up(only_if_behind=True)
        except DatabaseError as error:
            raise unstorable(error, may_have_run=has_run) from None

    def taint_by(self, call: Call, *, has_run: bool) -> Awaitable[None]:
        return self.taint(call.caller.principal, call.exposure, call.id, has_run=has_run)

    async def taint_or_fail(self, principal: Principal, exposure: Exposure | None) -> None:
        """For what is no call, and so has no result in which to say that it was stopped."""
        try:
            await self.taint(principal, exposure, "", has_run=True)
        except Stopped as stopped:
            raise RpcError(INTERNAL_ERROR, stopped.verdict.advice) from None
