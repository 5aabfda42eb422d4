"""How processes tell each other that they must read again."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from tidegate.store.errors import DatabaseError


class ChangeSignal(Protocol):
    acked_version: float
    """A version up to which every gateway has read, or knows that it must."""
    error: DatabaseError | None
    """Why this process cannot hear."""

    def generation(self) -> object:
        """Another after each ring, and whenever one may have been missed."""

    async def notify(self) -> None:
        """Returns once every gateway's tone has changed."""

    def subscribe(
        self, public_key: Callable[[], str], url: Callable[[], str | None]
    ) -> AbstractAsyncContextManager[None]:
        """For a gateway, with its audit's key and its address."""

    async def other_gateways(self) -> list[str | None]:
        """The addresses of the others that listen, as far as the database knows them."""
