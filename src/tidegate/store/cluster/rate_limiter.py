"""Counting calls against rates, over a moving window."""

import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from tidegate.config.units import Rate
from tidegate.store.cluster import RateExceeded, RateKey

if TYPE_CHECKING:
    from limits import RateLimitItem
    from limits.strategies import MovingWindowRateLimiter


class LocalRateLimiter:
    """It outlives a reload, which therefore refills nothing."""

    def acquire(self, rate_keys: Sequence[RateKey]) -> RateExceeded | None:
        """From all or from none."""
        limiter = self._limiter
        items = [(rate, _limit_item(rate), repr(key)) for rate, key in rate_keys]
        waits = [
            (rate, limiter.get_window_stats(item, key).reset_time - time.time())
            for rate, item, key in items
            if not limiter.test(item, key)
        ]
        if waits:
            return max(waits, key=lambda wait: wait[1])
        for _, item, key in items:
            limiter.hit(item, key)
        return None

    async def acquire_async(self, rate_keys: Sequence[RateKey]) -> RateExceeded | None:
        """In the form that shared budgets have, for a gateway that shares them with nobody."""
        return self.acquire(rate_keys)

    @cached_property
    def _limiter(self) -> "MovingWindowRateLimiter":
        from limits.storage import MemoryStorage
        from limits.strategies import MovingWindowRateLimiter

        return MovingWindowRateLimiter(MemoryStorage())


@lru_cache(maxsize=1024)
def _limit_item(rate: Rate) -> "RateLimitItem":
    from limits import RateLimitItemPerSecond

    return RateLimitItemPerSecond(rate.calls, rate.seconds)
