"""The audit's upkeep, off the event loop: saving to disk, signing checkpoints, and retention."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec

from tidegate.audit.checkpoints import HEAD_FILE, Checkpoint, Signer, read_checkpoints
from tidegate.audit.trail import Trail, admin_entry
from tidegate.audit.verifying import Broken, verify_stored
from tidegate.config.model import AuditConfig
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.store.faults import DatabaseError
from tidegate.store.ledger import Ledger
from tidegate.store.secret import Secret
from tidegate.wire.codec import encode

log = logging.getLogger(__name__)

SAVE_EVERY = 1.0
STORE_CHECKPOINT_EVERY = 60.0
PRUNE_EVERY = 3600.0

_LONG_LOG_PAGES = 2_000
_REMOVED_AT_ONCE = 2_000


class Keeper:
    def __init__(self, trail: Trail, ledger: Ledger, signer: Signer, folder: Path) -> None:
        self.trail = trail
        self.signer = signer
        self.config = AuditConfig()
        self._ledger = ledger
        self._head_file = folder / HEAD_FILE
        self._saved = self._stored = trail.head
        self._stored_at = time.monotonic()
        self._pruned_at = -PRUNE_EVERY
        self._is_failing = False
        self._one_at_a_time = asyncio.Lock()

    async def keep_up(self, stopping: asyncio.Event) -> None:
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), SAVE_EVERY)
            is_last = stopping.is_set()
            try:
                await self._save(is_last=is_last)
                if (
                    not is_last
                    and self.config.keep
                    and time.monotonic() > self._pruned_at + PRUNE_EVERY
                ):
                    self._pruned_at = time.monotonic()
                    await self.prune(timestamp(max(time.time() - self.config.keep, 0)), None)
            except (UserError, OSError) as error:
                if not self._is_failing:
                    log.error("The audit's upkeep failed. %s", error)
                self._is_failing = True
                if isinstance(error, DatabaseError) and isinstance(
                    error.__cause__, FileNotFoundError
                ):
                    self.trail.condemned = error
            else:
                self._is_failing = False

    async def checkpoints(self) -> list[Checkpoint]:
        """Of where the chain begins, if it was pruned, and of its newest record."""
        async with self._one_at_a_time:
            last = await asyncio.to_thread(self._last)
            starts = [Checkpoint(*row) for row in self._ledger.checkpoints("pruned")]
        return [*starts[-1:], self.signer.sign("reached", *max(last or (0, ""), self.trail.head))]

    async def prune(self, before: str, user: str | None, *, is_forced: bool = False) -> int:
        """Remove the records before that time. A signed statement of that takes their place."""
        async with self._one_at_a_time:
            if (last := await asyncio.to_thread(self._last, before)) is None:
                return 0
            if not is_forced:
                await asyncio.to_thread(self._check, last[0])
            detail = {"up_to": last[0], "before": before, "forced": is_forced}
            await self.trail.write(admin_entry("audit.prune", user, "ok", **detail))
            total = 0
            while removed := await asyncio.to_thread(self._remove_some, last[0]):
                total += removed
                await asyncio.sleep(0.01)  # Lets calls have the lock.
            await asyncio.to_thread(self._store, self.signer.sign("pruned", *last))
        return total

    def sign_start(self) -> None:
        """So that a chain with no checkpoint at all is one that was tampered with."""
        if not self._head_file.exists() and not self._ledger.newest():
            with suppress(OSError):
                self._replace_head(self.signer.sign("reached", *self.trail.head))

    def _check(self, up_to: int) -> None:
        """To sign for the removal of records is to vouch for them."""
        head = list(read_checkpoints(self._head_file)) if _head_in(self._head_file) else []
        try:
            verify_stored(self._ledger, head, self.signer.trusted_keys, up_to)
        except Broken as broken:
            advice = "Once you have looked into it, `tidegate audit prune --force` goes ahead."
            raise UserError(f"Nothing was pruned. {broken} {advice}") from None

    async def _save(self, *, is_last: bool) -> None:
        head = self.trail.head
        is_due = is_last or time.monotonic() > self._stored_at + STORE_CHECKPOINT_EVERY
        if head == self._saved and (head == self._stored or not is_due):
            return
        async with self._one_at_a_time:
            if await asyncio.to_thread(self._ledger.save) > _LONG_LOG_PAGES:
                # SQLite starts its log afresh only if nothing was added while it caught up.
                self.trail.pause(True)
                try:
                    await asyncio.to_thread(self._ledger.save)
                finally:
                    self.trail.pause(False)
            checkpoint = self.signer.sign("reached", *head)
            await asyncio.to_thread(self._replace_head, checkpoint)
            self._saved = head
            if is_due:
                await asyncio.to_thread(self._store, checkpoint)
                self._stored, self._stored_at = head, time.monotonic()

    def _last(self, before: str | None = None) -> tuple[int, str] | None:
        with self._ledger.transaction(writes=False):
            return self._ledger.last(before)

    def _remove_some(self, up_to: int) -> int:
        with self._ledger.transaction(writes=True):
            removed, last = self._ledger.remove(up_to, _REMOVED_AT_ONCE)
            if last:
                start = self.signer.sign("pruned", *last)
                self._ledger.add_checkpoint(msgspec.structs.astuple(start))
            return removed

    def _store(self, checkpoint: Checkpoint) -> None:
        with self._ledger.transaction(writes=True):
            self._ledger.add_checkpoint(msgspec.structs.astuple(checkpoint))
        if self.config.checkpoints:
            with self.config.checkpoints.open("ab") as elsewhere:
                elsewhere.write(encode(checkpoint) + b"\n")

    def _replace_head(self, checkpoint: Checkpoint) -> None:
        known = _head_in(self._head_file)
        if known is None or known[0] < checkpoint.seq:
            draft = self._head_file.with_suffix(f".{os.getpid()}")
            with draft.open("wb") as file:
                file.write(encode(checkpoint) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._head_file)


@asynccontextmanager
async def open_audit(database: Path, secret: Secret, config: AuditConfig) -> AsyncIterator[Keeper]:
    """The database has been migrated."""
    with (
        closing(Ledger(database, waits=False)) as quick,
        closing(Ledger(database, waits=True)) as patient,
    ):
        trail = Trail(quick, _head_in(database.parent / HEAD_FILE))
        keeper, stopping = Keeper(trail, patient, Signer(secret), database.parent), asyncio.Event()
        keeper.config = config
        keeper.sign_start()
        upkeep = asyncio.create_task(keeper.keep_up(stopping))
        try:
            yield keeper
        finally:
            await trail.drain()
            stopping.set()
            await upkeep


def _head_in(path: Path) -> tuple[int, str] | None:
    try:
        return next(((one.seq, one.hash) for one in read_checkpoints(path)), None)
    except (OSError, ValueError):
        return None
