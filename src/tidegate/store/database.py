"""Opening the database, and the two ways to use it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from enum import Enum, auto
from typing import Protocol

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.store.errors import DatabaseError


class ConnectionMode(Enum):
    READ = auto()
    WRITE = auto()
    SNAPSHOT = auto()
    """Reading all of it as it was at one moment, however long that takes."""
    LONG_WRITE = auto()
    """Writing, however long that takes."""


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


class Database(ABC):
    name: str
    change_signal: ChangeSignal

    @abstractmethod
    def connect(self, mode: ConnectionMode) -> AbstractAsyncContextManager[AsyncConnection]: ...

    @abstractmethod
    async def close(self) -> None: ...

    def read(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """A connection on which each statement sees all that was committed before it."""
        return self.connect(ConnectionMode.READ)

    @asynccontextmanager
    async def write(self, *, is_urgent: bool = False) -> AsyncIterator[AsyncConnection]:
        """A transaction that excludes other writers, and commits unless the block raises.

        What an urgent one changes holds for the very next call, in every process.
        """
        try:
            async with self.connect(ConnectionMode.WRITE) as connection:
                yield connection
        finally:
            if is_urgent:
                await self.change_signal.notify()
