"""A server once more for each person with an account there, so that nothing of theirs is shared."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tidegate.auth.identity.vault import AccountKey
from tidegate.config.auth.accounts import AccountConfig
from tidegate.core.call import Caller
from tidegate.core.principal import person_of
from tidegate.core.tasks import TaskSet
from tidegate.upstream.accounts.index import AccountIndex

if TYPE_CHECKING:
    from tidegate.upstream.upstream import Upstream

_LIST_WAIT_SECONDS = 5.0


class PerUserUpstreams:
    def __init__(
        self, account_index: AccountIndex, name: str, account: AccountConfig, create: Callable[[str], "Upstream"]
    ) -> None:
        self.account_index = account_index
        self._name = name
        self._account = account
        self._create = create
        self._by_person: dict[str, Upstream] = {}
        self._used_at: dict[str, float] = {}
        self._draining: set[Upstream] = set()
        self._background = TaskSet()

    def __iter__(self) -> Iterator["Upstream"]:
        return iter([*self._by_person.values(), *self._draining])

    def account_key_for(self, person: str) -> AccountKey:
        """The one that has to be filled before the person can use the server."""
        return AccountKey(person, "" if self._account.needs_idp_tokens else self._name)

    def for_caller(self, caller: Caller) -> "Upstream | None":
        needs_no_account = self._account.subject == "assertion"
        if not (self._by_person or needs_no_account or self.account_index.versions):
            return None
        person = person_of(caller.principal.user)
        if (server := self._by_person.get(person)) is None:
            if not needs_no_account and self.account_index.version_of(self.account_key_for(person)) is None:
                return None
            server = self._by_person[person] = self._create(person)
            server.start(caller.traits, _LIST_WAIT_SECONDS)
        self._used_at[person] = time.monotonic()
        return server

    def on_account_changed(self, account_key: AccountKey) -> bool:
        """Says whether it concerns this server. Another account must not inherit a session."""
        if account_key != self.account_key_for(account_key.person):
            return False
        server, is_disconnected = (
            self._by_person.get(account_key.person),
            self.account_index.version_of(account_key) is None,
        )
        if server and (account_key.server or is_disconnected or server.needs_sign_in):
            self._remove(account_key.person, immediately=is_disconnected)
        return True

    def housekeep(self, idle_timeout: float) -> None:
        for person, server in list(self._by_person.items()):
            server.housekeep()
            if server.is_inactive and self._used_at[person] < time.monotonic() - idle_timeout:
                self._remove(person, immediately=True)

    async def close(self) -> None:
        await self._background.cancel()
        await asyncio.gather(*(server.close() for server in self))

    def _remove(self, person: str, *, immediately: bool) -> None:
        server = self._by_person.pop(person)
        del self._used_at[person]
        self._draining.add(server)
        self._background.spawn(self._close(server, immediately))

    async def _close(self, server: "Upstream", immediately: bool) -> None:
        while server.is_busy and not immediately:
            await asyncio.sleep(0.1)
        await server.close()
        self._draining.discard(server)
