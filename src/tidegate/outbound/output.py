"""One server's words on their way to a caller: filtered, and then stored as the caller's taint."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tidegate.core.background import Background
from tidegate.core.call import Exposure
from tidegate.core.labels import Holds, Labels
from tidegate.core.principal import Principal
from tidegate.core.verdict import Deny, Reason, Stopped
from tidegate.outbound.filters import FilterChain, Message, Outbound, run_filters
from tidegate.outbound.taint import Exposer
from tidegate.scan import Finding

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 64_000_000
"""Of one server's notifications. Those beyond it are dropped."""
_BYTES_FOR_AN_ENTRY = 1_000


class Recipient(NamedTuple):
    principal: Principal
    exposure: Exposure | None
    """What it has read, once it has the message."""
    call_id: str = ""


class _Queued(NamedTuple):
    message: Message
    is_filtered: bool
    recipient: Recipient
    deliver: Callable[[Any], object]
    size: int


class ServerOutput:
    def __init__(
        self, server: str, chain: FilterChain, exposer: Exposer, labels: Callable[[], Labels]
    ) -> None:
        """`labels` gives the server's own, which cover whatever is not a tool's."""
        self.chain = chain
        self.queues: dict[Principal, deque[_Queued | asyncio.Event]] = {}
        """Notifications that wait for their taint to be stored, or for a long one before them."""
        self._server = server
        self._exposer = exposer
        self._labels = labels
        self._queued_bytes = 0
        self._background = Background()

    def exposure(self, source: str) -> Exposure:
        """For what the server says outside any call's result, such as its `logs`."""
        return Exposure(self._server, f"server:{source}", self._labels().reads or frozenset())

    async def filtered(self, kind: Outbound, value: Any, exposure: Exposure | None) -> Message:
        """Also adds a credential that is found to the exposure, which the caller must store."""
        message = self.chain.message(kind, value)
        if message.is_large:
            return await asyncio.to_thread(_filtered, message, exposure)
        return _filtered(message, exposure)

    def notify(
        self, kind: Outbound, value: Any, recipient: Recipient, deliver: Callable[[Any], object]
    ) -> None:
        """Delivers the filtered value, in order, once its recipient is tainted. Never blocks.

        If it cannot be checked, or the taint cannot be stored, it is dropped.
        """
        principal, exposure, _ = recipient
        message = self.chain.message(kind, value)
        is_quick = principal not in self.queues and not message.is_large
        if is_quick:
            try:
                _filtered(message, exposure)
            except Stopped:
                return
            if self._exposer.is_stored(principal, exposure):
                deliver(message.value)
                return
        size = len(message.data) + _BYTES_FOR_AN_ENTRY
        if self._queued_bytes + size > MAX_QUEUED_BYTES:
            return
        if principal not in self.queues:
            self.queues[principal] = deque()
            self._background.spawn(self._drain(principal))
        self._queued_bytes += size
        self.queues[principal].append(_Queued(message, is_quick, recipient, deliver, size))

    async def flush(self, principal: Principal) -> None:
        """Waits for what is queued now, so that a result does not overtake its own progress."""
        if principal in self.queues:
            self.queues[principal].append(reached := asyncio.Event())
            await reached.wait()

    async def close(self) -> None:
        await self._background.finish(within=1)

    async def _drain(self, principal: Principal) -> None:
        queue = self.queues[principal]
        try:
            while queue:
                if isinstance(queue[0], _Queued):
                    with suppress(Stopped):
                        await self._deliver(queue[0])
                self._release(queue.popleft())
        finally:
            for entry in self.queues.pop(principal):
                self._release(entry)

    async def _deliver(self, queued: _Queued) -> None:
        message, (principal, exposure, call_id) = queued.message, queued.recipient
        if message.is_large and not queued.is_filtered:
            await asyncio.to_thread(_filtered, message, exposure)
        elif not queued.is_filtered:
            _filtered(message, exposure)
        await self._exposer.taint(principal, exposure, call_id, has_run=True)
        queued.deliver(message.value)

    def _release(self, entry: _Queued | asyncio.Event) -> None:
        if isinstance(entry, _Queued):
            self._queued_bytes -= entry.size
        else:
            entry.set()


def _filtered(message: Message, exposure: Exposure | None) -> Message:
    try:
        run_filters(message)
    except Exception:
        log.exception("A filter crashed.")
        advice = "The result was withheld, because the gateway cannot check it. Tell the user."
        raise Stopped(Deny(Reason.GUARD_FAILED, advice, may_have_run=True)) from None
    if message.findings and exposure and Finding.CREDENTIAL in message.findings:
        exposure.holds |= {Holds.SECRET}
    return message
