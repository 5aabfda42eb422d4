"""Which instance of a server each caller gets, and when an instance goes."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator

from tidegate.config.model import Remote
from tidegate.core.background import Background
from tidegate.core.call import Caller, Traits
from tidegate.core.principal import Principal
from tidegate.upstream.errors import Unavailable
from tidegate.upstream.instance import Instance, Owner
from tidegate.wire.revisions import Era

MAX_PROCESSES = 100
MAX_SESSIONS = 10_000
MAX_FOR_ONE_SCOPE = 8

EVERYONE = "everyone"
NOBODY_YET = "nobody yet"
"""The scope of the instance that start-up made, until the first caller whom it fits takes it."""

_AWAITED_FOR = 5.0


class Pool:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._is_remote = isinstance(owner.config.address, Remote)
        self._scopes: dict[Hashable, list[Instance]] = {}
        self._routes: dict[tuple[Principal, Traits], Instance] = {}
        self._users: dict[Instance, set[tuple[Principal, Traits]]] = {}
        self._tasks: dict[Instance, asyncio.Task[None]] = {}
        self._background = Background()

    def __iter__(self) -> Iterator[Instance]:
        return iter(list(self._tasks))

    def start_spare(self, traits: Traits, awaited_for: float) -> Instance:
        return self._start(NOBODY_YET, traits, awaited_for)

    def routed(self, caller: Caller) -> Instance | None:
        return self._routes.get((caller.principal, caller.traits))

    def existing(self, caller: Caller) -> Instance | None:
        if instance := self.routed(caller):
            return instance
        scope = self._scope(caller)
        for instance in [*self._scopes.get(scope, ()), *self._scopes.get(NOBODY_YET, ())]:
            if self._fits(instance, caller.traits):
                self._move(instance, scope)
                return self._route(caller, instance)
        return None

    def for_caller(self, caller: Caller) -> Instance:
        if instance := self.existing(caller):
            return instance
        scope = self._scope(caller)
        if not self._is_remote:
            for spare in list(self._scopes.get(NOBODY_YET, ())):
                self.stop(spare)
        self._make_room(self._scopes.get(scope, []), MAX_FOR_ONE_SCOPE)
        self._make_room(list(self), MAX_SESSIONS if self._is_remote else MAX_PROCESSES)
        traits = caller.traits._replace(era=self._owner.dialer.era_for(caller.traits.era))
        return self._route(caller, self._start(scope, traits, _AWAITED_FOR))

    def may_be_shared(self, instance: Instance) -> bool:
        """False where a server that had no sessions has come back with them."""
        is_stateless = instance.traits.era is Era.MODERN
        return (
            instance.scope != EVERYONE or is_stateless or self._owner.config.isolation == "shared"
        )

    def reap(self, is_watching: Callable[[Principal], bool]) -> None:
        """Stop what is idle. A session, which is cheap, stays to tell its clients of changes."""
        long_ago = time.monotonic() - self._owner.config.idle_timeout
        for instance in self:
            if instance.calls or instance.used_at > long_ago:
                continue
            if not (self._is_remote and any(is_watching(who) for who, _ in self._users[instance])):
                self.stop(instance)

    def stop(self, instance: Instance) -> None:
        self._leave_scope(instance)
        for route in self._users.pop(instance):
            del self._routes[route]
        self._tasks.pop(instance).cancel()

    async def close(self) -> None:
        for instance in self:
            self.stop(instance)
        await self._background.finish(within=5)

    def _scope(self, caller: Caller) -> Hashable:
        isolation, dialer = self._owner.config.isolation, self._owner.dialer
        is_modern = dialer.era_for(caller.traits.era) is Era.MODERN and dialer.speaks.get(
            Era.MODERN
        )
        if isolation == "shared" or (self._is_remote and is_modern):
            return EVERYONE
        principal = caller.principal
        return (principal.user,) if isolation == "user" else (principal.user, principal.client)

    def _fits(self, instance: Instance, traits: Traits) -> bool:
        era, capabilities = instance.traits
        # Only a session fixes the client's capabilities.
        if era is Era.LEGACY and capabilities != traits.capabilities:
            return False
        # Sharing a process matters more than the era, unless the server may have to ask questions.
        is_shared_process = not self._is_remote and self._owner.config.isolation != "client"
        if is_shared_process and traits.capabilities == b"{}":
            return True
        return era is self._owner.dialer.era_for(traits.era)

    def _start(self, scope: Hashable, traits: Traits, awaited_for: float) -> Instance:
        instance = Instance(self._owner, scope, traits, awaited_for)
        self._scopes.setdefault(scope, []).append(instance)
        self._users[instance] = set()
        self._tasks[instance] = self._background.spawn(instance.run())
        return instance

    def _route(self, caller: Caller, instance: Instance) -> Instance:
        route = caller.principal, caller.traits
        self._routes[route] = instance
        self._users[instance].add(route)
        return instance

    def _move(self, instance: Instance, scope: Hashable) -> None:
        self._leave_scope(instance)
        instance.scope = scope
        self._scopes.setdefault(scope, []).append(instance)

    def _leave_scope(self, instance: Instance) -> None:
        self._scopes[instance.scope].remove(instance)
        if not self._scopes[instance.scope]:
            del self._scopes[instance.scope]

    def _make_room(self, instances: list[Instance], limit: int) -> None:
        if len(instances) < limit:
            return
        idle = [one for one in instances if not one.calls and one.awaited_until < time.monotonic()]
        if not idle:
            raise Unavailable(f"is busy with {limit} processes or sessions, which is the limit")
        self.stop(min(idle, key=lambda instance: instance.used_at))
