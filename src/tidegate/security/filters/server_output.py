"""One server's words on their way to a caller: filtered, and then stored as the caller's taint."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tidegate.core.call import ReadLabels
from tidegate.core.labels import DataLabel, Labels
from tidegate.core.principal import Principal
from tidegate.core.tasks import TaskSet
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.security.filters.chain import FilterChain, Outbound, OutboundMessage, run_filters
from tidegate.security.scan import ScanFinding
from tidegate.security.taint.tracker import TaintTracker

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 64_000_000
"""Of one server's notifications. Those beyond it are dropped."""
_ENTRY_OVERHEAD_BYTES = 1_000


class Recipient(NamedTuple):
    principal: Principal
    read_labels: ReadLabels | None
    """What it has read, once it has the message."""
    call_id: str = ""


class _QueuedNotification(NamedTuple):
    message: OutboundMessage
    is_filtered: bool
    recipient: Recipient
    deliver: Callable[[Any], object]
    size: int


class ServerOutput:
    def __init__(
        self, server: str, chain: FilterChain, taint_tracker: TaintTracker, labels: Callable[[], Labels]
    ) -> None:
        """`labels` gives the server's own, which cover whatever is not a tool's."""
        self.chain = chain
        self.queues: dict[Principal, deque[_QueuedNotification | asyncio.Event]] = {}
        """Notifications that wait for their taint to be stored, or for a long one before them."""
        self._server = server
        self._taint_tracker = taint_tracker
        self._labels = labels
        self._queued_bytes = 0
        self._background = TaskSet()

    def read_labels_for(self, source: str) -> ReadLabels:
        """For what the server says outside any call's result, such as its `logs`."""
        return ReadLabels(self._server, f"server:{source}", self._labels().reads or frozenset())

    async def apply_filters(self, kind: Outbound, value: Any, read_labels: ReadLabels | None) -> OutboundMessage:
        """Also adds a credential that is found to the exposure, which the caller must store."""
        message = self.chain.make_message(kind, value)
        if message.is_large:
            return await asyncio.to_thread(_filter_or_deny, message, read_labels)
        return _filter_or_deny(message, read_labels)

    def notify(self, kind: Outbound, value: Any, recipient: Recipient, deliver: Callable[[Any], object]) -> None:
        """Delivers the filtered value, in order, once its recipient is tainted. Never blocks.

        If it cannot be checked, or the taint cannot be stored, it is dropped.
        """
        principal, read_labels, _ = recipient
        message = self.chain.make_message(kind, value)
        is_inline = principal not in self.queues and not message.is_large
        if is_inline:
            try:
                _filter_or_deny(message, read_labels)
            except CallDenied:
                return
            if self._taint_tracker.is_stored(principal, read_labels):
                deliver(message.value)
                return
        size = len(message.data) + _ENTRY_OVERHEAD_BYTES
        if self._queued_bytes + size > MAX_QUEUED_BYTES:
            return
        if principal not in self.queues:
            self.queues[principal] = deque()
            self._background.spawn(self._drain(principal))
        self._queued_bytes += size
        self.queues[principal].append(_QueuedNotification(message, is_inline, recipient, deliver, size))

    async def flush(self, principal: Principal) -> None:
        """Waits for what is queued now, so that a result does not overtake its own progress."""
        if principal in self.queues:
            self.queues[principal].append(reached := asyncio.Event())
            await reached.wait()

    async def close(self) -> None:
        await self._background.drain(timeout=1)

    async def _drain(self, principal: Principal) -> None:
        queue = self.queues[principal]
        try:
            while queue:
                if isinstance(queue[0], _QueuedNotification):
                    with suppress(CallDenied):
                        await self._deliver(queue[0])
                self._release(queue.popleft())
        finally:
            for entry in self.queues.pop(principal):
                self._release(entry)

    async def _deliver(self, queued: _QueuedNotification) -> None:
        message, (principal, read_labels, call_id) = queued.message, queued.recipient
        if message.is_large and not queued.is_filtered:
            await asyncio.to_thread(_filter_or_deny, message, read_labels)
        elif not queued.is_filtered:
            _filter_or_deny(message, read_labels)
        await self._taint_tracker.taint(principal, read_labels, call_id, has_run=True)
        queued.deliver(message.value)

    def _release(self, entry: _QueuedNotification | asyncio.Event) -> None:
        if isinstance(entry, _QueuedNotification):
            self._queued_bytes -= entry.size
        else:
            entry.set()


def _filter_or_deny(message: OutboundMessage, read_labels: ReadLabels | None) -> OutboundMessage:
    try:
        run_filters(message)
    except Exception:
        log.exception("A filter crashed.")
        advice = "The result was withheld, because the gateway cannot check it. Tell the user."
        raise CallDenied(Deny(Reason.GUARD_FAILED, advice, may_have_run=True)) from None
    if message.findings and read_labels and ScanFinding.CREDENTIAL in message.findings:
        read_labels.labels |= {DataLabel.SECRET}
    return message
