"""Writes a caller's taint before it reads the text, and keeps every taint in memory."""

import asyncio
import logging
from collections.abc import Awaitable

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.call import Call, ReadLabels
from tidegate.core.principal import Principal
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.security.taint.store import CLEAN, Taint, TaintKey, add_taint, select_taints
from tidegate.store.database import Database
from tidegate.store.errors import DatabaseError, DatabaseUnavailable
from tidegate.store.sync import CacheSync
from tidegate.store.tables import taints

log = logging.getLogger(__name__)


class TaintTracker:
    """Every principal's taint. All are in memory, so a principal that is missing here is clean."""

    def __init__(self, database: Database, cache_sync: CacheSync) -> None:
        self._database = database
        self._cache_sync = cache_sync
        self._by_key: dict[TaintKey, Taint] = {}
        self._write_lock = asyncio.Lock()

    def get(self, principal: Principal) -> Taint:
        return self._by_key.get(TaintKey.for_principal(principal), CLEAN)

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        self._by_key.update(await select_taints(connection, taints.c.version > since))

    async def catch_up(self) -> None:
        """Load what other processes have changed. If that fails, the call is denied."""
        try:
            await self._cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=False) from None

    def is_stored(self, principal: Principal, read_labels: ReadLabels | None) -> bool:
        """Whether every process already knows that the principal has read such text, as is usual."""
        if read_labels is None or not read_labels.labels:
            return True
        return not self._cache_sync.is_stale and self._is_replicated(principal, read_labels)

    async def taint(self, principal: Principal, read_labels: ReadLabels | None, call_id: str, *, has_run: bool) -> None:
        """Store that the principal is about to read such text. If this raises, the text must not be delivered."""
        if read_labels is None or self.is_stored(principal, read_labels):
            return
        try:
            await self._cache_sync.refresh(only_if_stale=True)
            if not self._is_replicated(principal, read_labels):
                await self._write(principal, read_labels, call_id)
                await self._cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=has_run) from None

    def taint_for_call(self, call: Call, *, has_run: bool) -> Awaitable[None]:
        return self.taint(call.caller.principal, call.read_labels, call.id, has_run=has_run)

    async def taint_or_rpc_error(self, principal: Principal, read_labels: ReadLabels | None) -> None:
        """Do as `taint` does, for a request such as a list, whose result cannot carry a denial."""
        try:
            await self.taint(principal, read_labels, "", has_run=True)
        except CallDenied as denied:
            raise RpcError(INTERNAL_ERROR, denied.verdict.advice) from None

    def _is_replicated(self, principal: Principal, read_labels: ReadLabels) -> bool:
        """Whether the taint is stored and every replica has acknowledged it. Being loaded here is not enough."""
        taint = self.get(principal)
        stored = taint.labels_by_source.get((read_labels.server, read_labels.source))
        is_covered = read_labels.labels <= stored if stored else taint.covers(read_labels)
        return is_covered and taint.version <= self._database.change_signal.acked_version

    async def _write(self, principal: Principal, read_labels: ReadLabels, call_id: str) -> None:
        try:
            async with self._write_lock:
                if error := self._database.change_signal.error:
                    raise DatabaseUnavailable(error)
                async with self._database.write() as connection:
                    await add_taint(connection, TaintKey.for_principal(principal), read_labels, call_id)
        finally:
            # Outside the lock, so that calls which wait for a silent replica wait together.
            await self._database.change_signal.notify()


def storage_failure(error: DatabaseError, *, may_have_run: bool) -> CallDenied:
    """Build the denial of a call whose taint or approval could not be read or written."""
    if not isinstance(error, DatabaseUnavailable):
        log.error("The guard cannot use the database. %s", error)
    what = "result was withheld" if may_have_run else "call was not made"
    advice = f"The {what}, because the gateway cannot check it. Tell the user."
    return CallDenied(Deny(Reason.GUARD_FAILED, advice, may_have_run))
