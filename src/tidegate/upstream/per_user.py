"""Servers at which each person has an account of their own."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

from tidegate.auth.identity.vault import AccountKey
from tidegate.config.limits import Limits
from tidegate.config.servers import ServerConfig
from tidegate.core import clock
from tidegate.core.call import Caller
from tidegate.core.principal import person_of
from tidegate.core.session import Window
from tidegate.upstream.instance import Instance
from tidegate.upstream.upstream import Upstream, UpstreamDeps

_LIST_WAIT_SECONDS = 5.0


class PerUserUpstream(Upstream):
    """An upstream that keeps a separate copy of itself for each person who has connected an account.

    A copy shares no session, list or pin with the others. Callers without an account use this one, anonymously.
    """

    _has_accounts = True

    def __init__(
        self,
        config: ServerConfig,
        limits: Limits,
        deps: UpstreamDeps,
        on_health: Callable[[Upstream], None],
        window: Window | None = None,
        original: Upstream | None = None,
    ) -> None:
        super().__init__(config, limits, deps, on_health, None, window, original)
        assert config.account
        self.account = config.account
        self.account_index = deps.account_index
        self._by_person: dict[str, Upstream] = {}
        self._used_at: dict[str, float] = {}
        self._copies: set[Upstream] = set()
        """Includes those that were retired, until they have closed."""

    def account_key_for(self, person: str) -> AccountKey:
        """Return the vault entry that must exist before the person can use the server."""
        return AccountKey(person, "" if self.account.needs_idp_tokens else self.name)

    def _for_account(self, caller: Caller) -> Upstream:
        needs_no_account = self.account.subject == "assertion"
        if not (needs_no_account or self.account_index.versions):
            return self
        person = person_of(caller.principal.user)
        if (copy := self._by_person.get(person)) is None:
            if not needs_no_account and self.account_index.version_of(self.account_key_for(person)) is None:
                return self
            limits = replace(self._limits, max_name=self.max_name)
            copy = self._by_person[person] = Upstream(self.config, limits, self._deps, lambda _: None, person)
            self._copies.add(copy)
            copy.start(caller.traits, _LIST_WAIT_SECONDS)
        self._used_at[person] = clock.monotonic()
        return copy

    def on_account_changed(self, account_key: AccountKey) -> bool:
        """Retire the person's copy, so that another account inherits no session. Return whether the key is ours."""
        if account_key != self.account_key_for(account_key.person):
            return False
        copy = self._by_person.get(account_key.person)
        is_disconnected = self.account_index.version_of(account_key) is None
        if copy and (account_key.server or is_disconnected or copy.status.needs_sign_in):
            self._retire(account_key.person, drain=not is_disconnected)
        return True

    def reconfigure(self, config: ServerConfig, max_name: int) -> None:
        super().reconfigure(config, max_name)
        for copy in self._copies:
            copy.reconfigure(config, max_name)

    def on_pins_changed(self, *, own_pins_changed: bool) -> None:
        for copy in self._copies:
            copy.on_pins_changed(own_pins_changed=own_pins_changed)
        super().on_pins_changed(own_pins_changed=own_pins_changed)

    def housekeep(self) -> None:
        for person, copy in list(self._by_person.items()):
            copy.housekeep()
            is_inactive = copy.status.revision is None or not copy.pool
            if is_inactive and self._used_at[person] < clock.monotonic() - self.config.idle_timeout:
                self._retire(person, drain=False)
        super().housekeep()

    async def close(self) -> None:
        await self._background.cancel()
        await asyncio.gather(super().close(), *(copy.close() for copy in self._copies))

    def _instances(self) -> Iterable[Instance]:
        return chain(super()._instances(), *(copy.pool for copy in self._copies))

    def _retire(self, person: str, *, drain: bool) -> None:
        del self._used_at[person]
        self._background.spawn(self._close_copy(self._by_person.pop(person), drain))

    async def _close_copy(self, copy: Upstream, drain: bool) -> None:
        if drain:
            await copy.wait_idle()
        await copy.close()
        self._copies.discard(copy)
