"""Rate limiting in this process's memory, over a moving window."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from tidegate.config.units import Rate
from tidegate.core import clock
from tidegate.store.cluster import RateExceeded, RateKey

if TYPE_CHECKING:
    from limits import RateLimitItem
    from limits.strategies import MovingWindowRateLimiter


class LocalRateLimiter:
    """Counts calls against rates. It outlives a config reload, so a reload resets no counter.

    The `limits` package is slow to import and most configs have no rate, so it is imported on first use.
    """

    def acquire(self, rate_keys: Sequence[RateKey]) -> RateExceeded | None:
        """Count one call against all the rates. If any is used up, count nothing and return the longest wait."""
        limiter = self._limiter
        items = [(rate, _limit_item(rate), repr(key)) for rate, key in rate_keys]
        waits = [
            (rate, limiter.get_window_stats(item, key).reset_time - clock.time())
            for rate, item, key in items
            if not limiter.test(item, key)
        ]
        if waits:
            return max(waits, key=lambda wait: wait[1])
        for _, item, key in items:
            limiter.hit(item, key)
        return None

    async def acquire_async(self, rate_keys: Sequence[RateKey]) -> RateExceeded | None:
        """`acquire` as a `RateLimiter`, for a gateway that has no replicas."""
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
