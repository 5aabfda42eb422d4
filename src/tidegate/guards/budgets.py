"""Counting calls against rates, over a moving window."""

import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from tidegate.config.model import Rate

if TYPE_CHECKING:
    from limits import RateLimitItem
    from limits.strategies import MovingWindowRateLimiter

Budget = tuple[Rate, tuple[str, ...]]
"""A rate, and what is counted against it."""


class Budgets:
    """It outlives a reload, which therefore refills nothing."""

    def spend(self, budgets: Sequence[Budget]) -> tuple[Rate, float] | None:
        """From all or from none. Gives the rate that is used up, and the seconds to wait."""
        limiter = self._limiter
        counted = [(rate, _item(rate), repr(key)) for rate, key in budgets]
        waits = [
            (rate, limiter.get_window_stats(item, key).reset_time - time.time())
            for rate, item, key in counted
            if not limiter.test(item, key)
        ]
        if waits:
            return max(waits, key=lambda wait: wait[1])
        for _, item, key in counted:
            limiter.hit(item, key)
        return None

    @cached_property
    def _limiter(self) -> "MovingWindowRateLimiter":
        from limits.storage import MemoryStorage
        from limits.strategies import MovingWindowRateLimiter

        return MovingWindowRateLimiter(MemoryStorage())


@lru_cache(maxsize=1024)
def _item(rate: Rate) -> "RateLimitItem":
    from limits import RateLimitItemPerSecond

    return RateLimitItemPerSecond(rate.calls, rate.seconds)
