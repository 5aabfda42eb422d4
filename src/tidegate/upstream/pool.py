"""Which instance of a server each caller gets, and when an instance goes."""

import asyncio
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tidegate.config.addresses import Remote
from tidegate.core.call import Caller, ClientTraits
from tidegate.core.principal import Principal
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.capabilities import NONE, can_be_asked, narrowed
from tidegate.core.wire.revisions import Era
from tidegate.upstream.errors import Unavailable
from tidegate.upstream.instance import Instance, InstanceOwner

MAX_PROCESSES = 100
MAX_SESSIONS = 10_000
MAX_PER_SCOPE = 8

SHARED_SCOPE = "everyone"
SPARE_SCOPE = "nobody yet"
"""The scope of the instance that start-up made, until the first caller whom it fits takes it."""

_LIST_WAIT_SECONDS = 5.0


class _PrivateScope(NamedTuple):
    user: str
    client: str


class InstancePool:
    def __init__(self, owner: InstanceOwner) -> None:
        self._owner = owner
        self._is_remote = isinstance(owner.config.address, Remote)
        self._scopes: dict[Hashable, list[Instance]] = {}
        self._assignments: dict[tuple[Principal, ClientTraits], Instance] = {}
        self._users: dict[Instance, set[tuple[Principal, ClientTraits]]] = {}
        self._run_tasks: dict[Instance, asyncio.Task[None]] = {}
        self._background = TaskSet()

    def __iter__(self) -> Iterator[Instance]:
        return iter(list(self._run_tasks))

    def start_spare(self, traits: ClientTraits, list_wait: float) -> Instance:
        return self._start(SPARE_SCOPE, self.effective_profile(traits), list_wait)

    def assigned_to(self, caller: Caller) -> Instance | None:
        return self._assignments.get((caller.principal, caller.traits))

    def assign_existing(self, caller: Caller) -> Instance | None:
        if instance := self.assigned_to(caller):
            return instance
        scope = self._scope_for(caller)
        for instance in [*self._scopes.get(scope, ()), *self._scopes.get(SPARE_SCOPE, ())]:
            if self._is_compatible(instance, self.effective_profile(caller.traits)):
                self._leave_scope(instance)
                self._enter_scope(instance, scope)
                return self._assign(caller, instance)
        return None

    def for_caller(self, caller: Caller) -> Instance:
        if instance := self.assign_existing(caller):
            return instance
        scope = self._scope_for(caller)
        if not self._is_remote:
            for spare in list(self._scopes.get(SPARE_SCOPE, ())):
                self.stop(spare)
        return self._assign(caller, self._add(scope, self.effective_profile(caller.traits)))

    def private_for(self, caller: Caller) -> Instance:
        """One of the caller's own, for a call that cannot go to the one that it shares."""
        scope, traits = (
            _PrivateScope(caller.principal.user, caller.principal.client),
            self.effective_profile(caller.traits),
        )
        compatible = (one for one in self._scopes.get(scope, ()) if self._is_compatible(one, traits))
        return next(compatible, None) or self._add(scope, traits)

    @contextmanager
    def temporary(self, traits: ClientTraits) -> Iterator[Instance]:
        """A new one that is nobody's, until the block ends."""
        instance = self._add(object(), traits)
        try:
            with instance.in_use():
                yield instance
        finally:
            if instance in self._run_tasks:
                self.stop(instance)

    def users(self, instance: Instance) -> Collection[tuple[Principal, ClientTraits]]:
        return self._users.get(instance, ())

    def effective_profile(self, traits: ClientTraits) -> ClientTraits:
        """The era in which the server meets such a client, and what it is told of it."""
        era = self._owner.dialer.era_for(traits.era)
        stateless = Era.MODERN if Era.MODERN in (era, traits.era) else Era.LEGACY
        return ClientTraits(era, narrowed(traits.capabilities, self._owner.config.may_ask, stateless))

    def may_be_shared(self, instance: Instance) -> bool:
        """False where a server that had no sessions has come back with them."""
        is_stateless = instance.traits.era is Era.MODERN
        is_configured_shared = self._owner.config.isolation == "shared"
        may_ask = self._is_remote and can_be_asked(instance.traits.capabilities)
        return instance.scope != SHARED_SCOPE or is_stateless or (is_configured_shared and not may_ask)

    def stop_idle(self, has_open_stream: Callable[[Principal], object]) -> None:
        """Stop what is idle. A session, which is cheap, stays to tell its clients of changes."""
        idle_cutoff = time.monotonic() - self._owner.config.idle_timeout
        for instance in self:
            if instance.is_in_use or instance.used_at > idle_cutoff:
                continue
            if not (self._is_remote and any(has_open_stream(who) for who, _ in self._users[instance])):
                self.stop(instance)

    def stop(self, instance: Instance) -> None:
        self._leave_scope(instance)
        for assignment in self._users.pop(instance):
            del self._assignments[assignment]
        self._run_tasks.pop(instance).cancel()

    async def close(self) -> None:
        for instance in self:
            self.stop(instance)
        await self._background.drain(timeout=5)

    def _scope_for(self, caller: Caller) -> Hashable:
        isolation, dialer = self._owner.config.isolation, self._owner.dialer
        is_modern = dialer.era_for(caller.traits.era) is Era.MODERN and dialer.era_support.get(Era.MODERN)
        if self._is_remote and is_modern:
            return SHARED_SCOPE
        # A session costs little, and one that is shared could not say whom its questions are for.
        may_ask = self._is_remote and can_be_asked(self.effective_profile(caller.traits).capabilities)
        if isolation == "client" or may_ask:
            return _PrivateScope(caller.principal.user, caller.principal.client)
        return SHARED_SCOPE if isolation == "shared" else (caller.principal.user,)

    def _is_compatible(self, instance: Instance, traits: ClientTraits) -> bool:
        era, capabilities = instance.traits
        # Only a session fixes the client's capabilities.
        if era is Era.LEGACY and capabilities != traits.capabilities:
            return False
        # Sharing a process matters more than the era, unless the server may have to ask questions.
        is_shared_process = not self._is_remote and self._owner.config.isolation != "client"
        if is_shared_process and traits.capabilities == NONE:
            return True
        return era is traits.era

    def _add(self, scope: Hashable, traits: ClientTraits) -> Instance:
        self._evict_if_full(self._scopes.get(scope, []), MAX_PER_SCOPE)
        self._evict_if_full(list(self), MAX_SESSIONS if self._is_remote else MAX_PROCESSES)
        return self._start(scope, traits, _LIST_WAIT_SECONDS)

    def _start(self, scope: Hashable, traits: ClientTraits, list_wait: float) -> Instance:
        instance = Instance(self._owner, scope, traits, list_wait)
        self._enter_scope(instance, scope)
        self._users[instance] = set()
        self._run_tasks[instance] = self._background.spawn(instance.run())
        return instance

    def _assign(self, caller: Caller, instance: Instance) -> Instance:
        assignment = caller.principal, caller.traits
        self._assignments[assignment] = instance
        self._users[instance].add(assignment)
        return instance

    def _enter_scope(self, instance: Instance, scope: Hashable) -> None:
        instance.scope = scope
        instance.attributor.is_private = isinstance(scope, _PrivateScope)
        is_shared = self._owner.config.isolation == "shared"
        instance.attributor.may_keep_roots = isinstance(scope, _PrivateScope) or not is_shared
        self._scopes.setdefault(scope, []).append(instance)

    def _leave_scope(self, instance: Instance) -> None:
        self._scopes[instance.scope].remove(instance)
        if not self._scopes[instance.scope]:
            del self._scopes[instance.scope]

    def _evict_if_full(self, instances: list[Instance], limit: int) -> None:
        if len(instances) < limit:
            return
        idle = [one for one in instances if not one.is_in_use and one.list_deadline < time.monotonic()]
        if not idle:
            raise Unavailable(f"is busy with {limit} processes or sessions, which is the limit")
        self.stop(min(idle, key=lambda instance: instance.used_at))
