"""What replicas share outside SQL: rate budgets, and channels to each other."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn, Protocol

from tidegate.config.units import Rate

RateKey = tuple[Rate, tuple[str, ...]]
"""A rate, and what is counted against it."""
RateExceeded = tuple[Rate, float]
"""A rate, and the seconds until it has room again."""
RateLimiter = Callable[[Sequence[RateKey]], Awaitable[RateExceeded | None]]


class CacheUnavailable(Exception):
    """What is shared is out of reach. Whatever was asked of it may have been done."""


class CacheAuthError(CacheUnavailable):
    """It does not accept the gateway's password."""


class ClusterBackend(Protocol):
    can_spend: bool
    """As last found, and kept up to date during `subscribe`."""

    async def spend(self, budgets: Sequence[RateKey]) -> RateExceeded | None:
        """From all or from none."""

    async def publish(self, messages: Sequence[tuple[str, str]]) -> Sequence[int | None]:
        """Each to its channel, in order. Gives how many heard each, or None if one missed it."""

    async def subscribe(
        self, channels: Sequence[str], on_ready: Callable[[], None], on_message: Callable[[str], None]
    ) -> NoReturn:
        """Pass on what is published, until that is `CacheUnavailable`."""
