"""What replicas share outside SQL: rate limits, pub/sub (`bus.py`) and RPC between them (`rpc.py`).

`ClusterBackend` is the interface to whatever carries these: Valkey, or the supervisor of one gateway's workers.

- The backend holds nothing that must last, and all messages are encrypted.
- A message is delivered at most once, and a request is never sent twice.
- While the backend is out of reach, a call that has a rate limit is refused.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn, Protocol

from tidegate.config.units import Rate

RateKey = tuple[Rate, tuple[str, ...]]
"""A rate, and the key of the counter that it limits."""
RateExceeded = tuple[Rate, float]
"""A rate that is used up, and the seconds until it has room again."""
RateLimiter = Callable[[Sequence[RateKey]], Awaitable[RateExceeded | None]]


class CacheUnavailable(Exception):
    """The backend is out of reach. The operation that raised this may still have been done."""


class CacheAuthError(CacheUnavailable):
    """The backend rejects the gateway's password."""


class ClusterBackend(Protocol):
    """Shared rate counters and pub/sub channels."""

    can_spend: bool
    """Whether `spend` last worked. It is kept up to date while `subscribe` runs."""

    async def spend(self, budgets: Sequence[RateKey]) -> RateExceeded | None:
        """Count one call against all the rates, or against none if any of them is used up."""

    async def publish(self, messages: Sequence[tuple[str, str]]) -> Sequence[int | None]:
        """Publish (channel, text) pairs in order. Return each one's receiver count, or None if a receiver missed it."""

    async def subscribe(
        self, channels: Sequence[str], on_ready: Callable[[], None], on_message: Callable[[str], None]
    ) -> NoReturn:
        """Pass each published message to `on_message`, until the connection fails with `CacheUnavailable`."""
