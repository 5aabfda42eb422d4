"""The progress of several calls, told as that of one."""

import asyncio
from typing import Any

from tidegate.core.wire.codec import Object
from tidegate.upstream.client.pending_call import PendingCall

_MAX_UNFINISHED_FRACTION = 0.99


class BatchProgress:
    def __init__(self, pending_call: PendingCall, calls: int) -> None:
        self._pending_call = pending_call
        self._fractions = [0.0] * calls
        self._last_reported = 0.0

    def on_notification(self, index: int, message: Object) -> bool | None:
        """Any notification of one call."""
        if message["method"] != "notifications/progress":
            return self._pending_call.call.notify(message)
        params = message["params"]
        progress, total = max(float(params["progress"]), 0), float(params.get("total", 0))
        fraction = progress / total if total > 0 else progress / (progress + 1)
        extra = {"message": params["message"]} if "message" in params else {}
        self._report(index, min(fraction, _MAX_UNFINISHED_FRACTION), extra)
        return True

    def on_done(self, index: int, task: asyncio.Task[Any]) -> None:
        # The last is told by the result, which some clients cannot take right after progress.
        if not task.cancelled() and self._fractions.count(1) < len(self._fractions) - 1:
            self._report(index, 1, {})

    def _report(self, index: int, fraction: float, extra: Object) -> None:
        self._fractions[index] = max(self._fractions[index], fraction)
        if (progress := sum(self._fractions)) > self._last_reported:
            self._last_reported = progress
            self._pending_call.handle_progress({"progress": progress, "total": len(self._fractions)} | extra)
