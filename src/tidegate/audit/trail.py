"""Writing records. Those that come together are committed together."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from tidegate.audit.records import FIRST_HASH, Entry, linked
from tidegate.audit.redaction import without_credentials
from tidegate.core.clock import timestamp
from tidegate.store.faults import DatabaseError
from tidegate.store.sqlite.ledger import Busy, SqliteLedger
from tidegate.wire.codec import encode

log = logging.getLogger(__name__)

WAIT_FOR_THE_LOCK = 3.0
MAX_UNWRITTEN = 50_000

_UNAWAITED_WITHIN = 0.01
_RETRY_WHEN_BUSY, _RETRY_WHEN_BROKEN = 0.002, 1.0
_PROBE_EVERY = 1.0

Queued = tuple[Entry, asyncio.Future[None] | None]


class Unrecorded(DatabaseError):
    def __init__(self, cause: DatabaseError) -> None:
        Exception.__init__(self, f"The audit record could not be written. {cause}")


class Trail(ABC):
    def __init__(self, version_of_others: Callable[[], object]) -> None:
        self.fault: DatabaseError | None = None
        """Why the last write failed."""
        self.written = self.failures = 0
        self.version_of_others = version_of_others
        self._loop = asyncio.get_running_loop()
        self._queue: list[Queued] = []
        self._lost = 0
        self._is_due = self._is_probing = False
        self._written_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, entry: Entry) -> asyncio.Future[None]:
        """Done once the record would survive this process. Fails with `Unrecorded`."""
        committed = self._loop.create_future()
        self._queue.append((entry, committed))
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self.flush)
        return committed

    def note(self, entry: Entry) -> None:
        """For what has happened already: it is written soon, or as soon as that is possible."""
        if len(self._queue) >= MAX_UNWRITTEN:
            self._lost += 1
            return
        self._queue.append((entry, None))
        self._flush_after(_UNAWAITED_WITHIN)

    def probe(self) -> None:
        """Try a write, so that `fault` tells the truth while no call comes."""
        if self._loop.time() > self._written_at + _PROBE_EVERY:
            self._is_probing = True
            self.flush()

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    async def drain(self) -> None: ...

    def _own_up_to_losses(self) -> None:
        if self._lost and not self.fault:
            self._queue.append((admin_entry("audit.lost", None, records=self._lost), None))
            self._lost = 0

    def _confirm(self, group: list[Queued]) -> None:
        for _, committed in group:
            if committed and not committed.done():
                committed.set_result(None)
        if self.fault:
            log.warning("The audit can be written again.")
        self.fault, self._is_probing, self._written_at = None, False, self._loop.time()
        self.written += len(group)

    def _fail(self, error: DatabaseError) -> None:
        if not self.fault:
            log.error("Calls are refused until the audit can be written. %s", error)
        self.fault = error
        self.failures += 1
        for _, committed in self._queue:
            if committed and not committed.done():
                committed.set_exception(Unrecorded(error))
        self._queue = [queued for queued in self._queue if queued[1] is None]
        self._flush_after(_RETRY_WHEN_BROKEN)

    def _give_up(self, others: int = 0) -> None:
        if self._timer:
            self._timer.cancel()
        if unwritten := len(self._queue) + self._lost + others:
            log.error("%d audit records were never written.", unwritten)

    def _flush_after(self, seconds: float) -> None:
        if self._timer and seconds == _RETRY_WHEN_BUSY:
            self._timer.cancel()
        elif self._timer:
            return
        self._timer = self._loop.call_later(seconds, self._flush_on_time)

    def _flush_on_time(self) -> None:
        self._timer = None
        self.flush()


class DirectTrail(Trail):
    """Adds to the chain itself, on the event loop."""

    def __init__(self, ledger: SqliteLedger, head: tuple[int, str] | None) -> None:
        """`head` is how far the chain is known to have come, whatever the database says now."""
        super().__init__(ledger.version_of_others)
        self.head = head or (0, FIRST_HASH)
        self.condemned: DatabaseError | None = None
        """Why a write would be worth nothing, even if it went through."""
        self.probes = 0
        self._ledger = ledger
        self._is_paused = False
        self._busy_since: float | None = None

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self.flush()

    async def drain(self) -> None:
        self.flush()
        while self._queue and self._busy_since is not None:
            await asyncio.sleep(_RETRY_WHEN_BUSY)
        self._give_up()

    def flush(self) -> None:
        self._is_due = False
        if self._is_paused or not (self._queue or self._is_probing):
            return
        self._own_up_to_losses()
        try:
            self._commit()
        except DatabaseError as error:
            self._take_failure(error)
            return
        queue, self._queue, self._busy_since = self._queue, [], None
        self._confirm(queue)

    def _commit(self) -> None:
        if self.condemned:
            raise self.condemned
        with self._ledger.transaction(writes=True):
            if not self._queue:
                self.probes += 1
                self._ledger.touch()
                return
            # Another process may have added to the chain. If records have gone, the gap stays.
            stored = self._ledger.last()
            end = stored if stored and stored[0] > self.head[0] else self.head
            records = linked(end, [entry for entry, _ in self._queue])
            self._ledger.append(records)
        self.head = records[-1][0], records[-1][-1]

    def _take_failure(self, error: DatabaseError) -> None:
        if isinstance(error, Busy):
            self._busy_since = self._busy_since or self._loop.time()
            if self._loop.time() < self._busy_since + WAIT_FOR_THE_LOCK:
                self._flush_after(_RETRY_WHEN_BUSY)
                return
        self._busy_since = None
        self._fail(error)


def admin_entry(action: str, user: str | None, outcome: str = "ok", **detail: Any) -> Entry:
    described = encode(without_credentials(detail)).decode()
    return Entry(timestamp(), "admin", None, user, None, action, None, None, outcome, described)
