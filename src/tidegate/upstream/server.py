"""One configured server, as the pipeline sees it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tidegate import scan
from tidegate.catalog.kinds import Kind
from tidegate.catalog.pins.rules import Entry
from tidegate.catalog.pins.sighting import Sighting
from tidegate.catalog.shelf import Item, Shelf, uri_label
from tidegate.catalog.stock import Stock, as_greeted
from tidegate.config.model import Limits, Remote, ServerConfig
from tidegate.core.background import Background
from tidegate.core.call import Caller, Traits
from tidegate.core.principal import person_of
from tidegate.core.text import printable, redacted, shortened
from tidegate.core.waiting import wait_until_set
from tidegate.outbound.filters import FilterChain, Outbound
from tidegate.outbound.output import ServerOutput
from tidegate.store.faults import DatabaseError
from tidegate.upstream.accounts.credentials import Anonymous, Renewing, credential_for
from tidegate.upstream.calling import Calls
from tidegate.upstream.connection import Connection
from tidegate.upstream.dialer import Dialer
from tidegate.upstream.errors import (
    FailureCode,
    Stale,
    TimedOut,
    Unavailable,
    UpstreamError,
    unavailable,
)
from tidegate.upstream.handshake import self_description
from tidegate.upstream.health import Health, State, still_listing, with_lists
from tidegate.upstream.instance import Instance
from tidegate.upstream.lists import LiveList
from tidegate.upstream.pool import EVERYONE, NOBODY_YET, Pool
from tidegate.upstream.samples import EMPTY, Samples
from tidegate.upstream.surroundings import Surroundings
from tidegate.upstream.tenants import Tenants
from tidegate.upstream.watchers import Watcher
from tidegate.wire.codec import Object

_GREETING_WAIT = 3.0
_LISTS_WAIT = 3.0
_UNASKED_LIFE = 60.0
_LONGEST_EXPLANATION = 300


class Server:
    def __init__(
        self,
        config: ServerConfig,
        limits: Limits,
        around: Surroundings,
        on_health: Callable[["Server"], None],
        person: str | None = None,
    ) -> None:
        """With a person, it is the server as their own account sees it."""
        self.launch = config.launch
        chain = FilterChain(config, around.secrets)
        self.credential = credential_for(config, around.book, person, chain.set_tokens)
        self.config = self._with_tokens_hidden(config)
        self.tenants: Tenants | None = None
        if config.account and person is None and isinstance(self.credential, Anonymous):
            self.tenants = Tenants(around.book, config.name, config.account, self._new_tenant)
        self._limits, self._around, self._person = limits, around, person
        self.name = config.name
        self.uri_label = uri_label(config)
        self.max_name = limits.max_name
        self.dialer = Dialer(self.config, limits.max_message, around.launcher, self.credential)
        self.offers: Object = {}
        self.stock = Stock(config, limits.max_name, around.pins, chain, person, self._ask_afresh)
        self.output: ServerOutput = ServerOutput(
            config.name, chain, around.exposer, lambda: self.stock.labeller.of_the_rest
        )
        self._greetings: dict[Traits, Sighting] = {}
        self._pinning = Background()
        self._is_closing = False
        self.has_settled = False
        """Whether it has started or failed, once."""
        self._watchers = around.watchers
        self._on_health = on_health
        self._pool = Pool(self)
        self.calls = Calls(self, self._pool, around.parking)
        self._unlisted: dict[str, str] = {}
        self.revision: str | None = None
        self.problem: str | None = None
        self.failure: FailureCode | None = None
        self.about = ""
        """What it says that it is. That is not pinned, so no model may be shown it."""
        self._first_outcome = asyncio.Event()
        self._samples = Samples(self.stock)

    @property
    def state(self) -> State:
        if self.problem and self.wants_sign_in:
            return "personal"
        return "failed" if self.problem else "ready" if self.has_settled else "starting"

    @property
    def is_busy(self) -> bool:
        tenants = self.tenants or ()
        return any(one.calls for one in self._pool) or any(one.is_busy for one in tenants)

    @property
    def is_deserted(self) -> bool:
        return self.revision is None or not any(self._pool)

    @property
    def wants_sign_in(self) -> bool:
        return self.credential is not None and self.credential.wants_sign_in

    def instructions(self, traits: Traits | None = None) -> Entry:
        """Until such a client has had an instance, it gets those of the first."""
        own = traits and self._greetings.get(as_greeted(self._pool.served(traits)))
        return self.stock.instructions(own or next(iter(self._greetings.values()), None))

    def of(self, caller: Caller) -> "Server":
        """The one to ask on this caller's behalf."""
        return (self.tenants.find(caller) or self) if self.tenants else self

    def reconfigure(self, config: ServerConfig, max_name: int) -> None:
        """For what can change while its processes run."""
        shown = [one.bearing_on_lists for one in (self.config, config)]
        if shown[0] != shown[1] or max_name != self.max_name:
            self.stock.configure(config, max_name)
        self.config = self._with_tokens_hidden(config)
        self.max_name, self.uri_label = max_name, uri_label(config)
        for tenant in self.tenants or ():
            tenant.reconfigure(config, max_name)
        self._reshelve()

    def take_pins(self, *, are_its_own: bool) -> None:
        for tenant in self.tenants or ():
            tenant.take_pins(are_its_own=are_its_own)
        if are_its_own or self._samples.has_mentions:
            for kind in self._reshelve():
                self._tell(kind, lambda who: True)

    def start(self, traits: Traits, awaited_for: float) -> None:
        self._first = self._pool.start_spare(traits, awaited_for)
        self._greeting_until = time.monotonic() + _GREETING_WAIT

    async def settle(self) -> None:
        await self._first_outcome.wait()
        until = time.monotonic() + _LISTS_WAIT
        for live in self._first.all_lists():
            await live.caught_up(until)
            await live.shelved()
            if live.kind is Kind.TOOLS and not (
                live.shelf or live.settled.is_set() or self.problem
            ):
                self.problem, self.failure = still_listing(live.kind), FailureCode.STILL_LISTING
        await self._pinning.wait(_LISTS_WAIT)
        self.has_settled = True
        self._on_health(self)

    async def greeted(self) -> None:
        await self._await_first_outcome(self._greeting_until)
        if not self._greetings:
            await self._pinning.wait(_GREETING_WAIT)

    async def shelf(self, caller: Caller, kind: Kind) -> Shelf:
        """The caller's list, from memory. Only a list that is just arriving is waited for."""
        await self._await_first_outcome(self._first.awaited_until)
        if self.revision is None:
            self._first.supervisor.hurry()
            return EMPTY
        instance = self._pool.existing(caller)
        has_sample = self._samples.find(self._pool.served(caller.traits), kind)
        if instance is None and (isinstance(self.config.address, Remote) or not has_sample):
            with suppress(Unavailable):
                instance = self._pool.for_caller(caller)
        if instance:
            live = instance.lists(caller.traits)[kind]
            await live.caught_up(instance.awaited_until if live.shelf is None else 0)
            await live.made_fresh()
        return self.shelf_at_hand(caller, kind)

    def shelf_at_hand(self, caller: Caller, kind: Kind) -> Shelf:
        instance = self._pool.routed(caller)
        if instance and (own := instance.lists(caller.traits)[kind].shelf):
            return own
        sample = self._samples.find(self._pool.served(caller.traits), kind)
        return sample or self._samples.first(kind)

    async def find(self, caller: Caller, kind: Kind, name: str) -> Item | None:
        """Look a name up in the list of the very instance that would be called."""
        instance = self._pool.routed(caller) or await self.instance_for(caller)
        live = instance.lists(caller.traits)[kind]
        if live.shelf is None:
            await instance.first_list(live)
        elif not live.settled.is_set():
            await live.caught_up()
        if (item := _named(live, caller, name)) is None:
            live.look_again()
            await live.caught_up()
            item = _named(live, caller, name)
        return item

    async def sightings(self, instance: Instance, traits: Traits) -> list[Sighting]:
        """All that is pinned of what an instance shows such a client."""
        text = (await instance.connected()).instructions
        found = [await self.stock.take_instructions(instance.traits, text)]
        for kind in (Kind.TOOLS, Kind.PROMPTS):
            await instance.first_list(live := instance.lists(traits)[kind])
            if live.sighting is None:
                raise unavailable(live.error or still_listing(live.kind))
            found.append(live.sighting)
        return found

    def fresh_for(self, caller: Caller, kind: Kind) -> float:
        """The seconds for which the server says that the caller's list still holds."""
        instance = self._pool.routed(caller)
        until = instance.lists(caller.traits)[kind].fresh_until if instance else 0
        return max(until - time.monotonic(), 0)

    def tell_of_new_roots(self, caller: Caller) -> None:
        if instance := self._pool.routed(caller):
            instance.tell_of_new_roots()

    def tend(self) -> None:
        if self.tenants:
            self.tenants.tend(self.config.idle_timeout)
        if self.revision is None:
            return  # It goes on trying, so that clients hear when it is there.
        self._pool.reap(self._watchers.of)
        for instance in self._pool:
            for live in instance.all_lists():
                live.refresh_if_stale(_UNASKED_LIFE)

    async def close(self) -> None:
        self._is_closing = True
        self._first_outcome.set()
        await self._pinning.finish(within=1)
        await asyncio.gather(self._pool.close(), *([self.tenants.close()] if self.tenants else ()))
        await self.output.close()

    @property
    def processes(self) -> int:
        """Or sessions, with a remote server."""
        return len(list(self._pool))

    def explain(self, error: UpstreamError) -> str:
        # Cut only afterwards: half a secret would not be recognised.
        said = redacted(str(error), self.config.secrets)[: scan.QUICK_BYTES]
        said = self.output.chain.filtered(Outbound.ERROR, said)
        return printable(shortened(said, _LONGEST_EXPLANATION))

    def counts(self) -> dict[str, int]:
        return {kind.value: len(self._samples.first(kind).by_name) for kind in Kind}

    def health(self) -> Health:
        is_well = self.has_settled and not self.problem
        output = () if is_well else tuple(self.dialer.output.lines())
        health = Health(
            self.name,
            self.state,
            self.revision,
            problem=self.problem,
            failure=self.failure,
            output=output,
        )
        health = replace(health, withheld=self._unlisted, known_as=self.stock.labeller.known_as)
        shelves = {kind: self._samples.first(kind) for kind in Kind}
        return with_lists(health, self.config, shelves, self.instructions())

    # Its calls and instances use what follows.

    async def instance_for(self, caller: Caller) -> Instance:
        # Until the server has come up once, one instance does the trying for everybody.
        if self.revision is None:
            await self._first.connected()
        return self._pool.for_caller(caller)

    def streams_to(self, instance: Instance) -> list[Watcher]:
        return [
            self._watchers.screened(watcher, self.config.name)
            for principal, traits in self._pool.users(instance)
            for watcher in self._watchers.of(principal)
            if watcher.caller.traits == traits and watcher.caller.server in (None, self.name)
        ]

    def take_reach(self, error: UpstreamError | None) -> None:
        self._set_problem(error)

    def take_start(self, instance: Instance, connection: Connection) -> None:
        if not self._pool.may_be_shared(instance):
            connection.end(Stale("has begun to keep sessions"))
            self._pool.stop(instance)
        self.revision = connection.revision
        self.offers = connection.offers
        self.about = self_description(connection.greeting)
        self._pinning.spawn(self._pin_instructions(instance.traits, connection.instructions))
        self._first_outcome.set()

    def take_failure(self, instance: Instance, error: UpstreamError) -> None:
        self._first_outcome.set()
        if not isinstance(error, Stale) or instance.supervisor.failures > 1:
            self._set_problem(error)

    def take_list(self, instance: Instance, fetched: LiveList, has_changed: bool) -> None:
        kind, shelf = fetched.kind, fetched.shelf
        error = fetched.error
        # A server with one thread lists nothing while it is at work.
        is_passing = isinstance(error, Stale) or (isinstance(error, TimedOut) and instance.calls)
        if not is_passing and kind is not Kind.TOOLS:
            if error:
                self._unlisted[f"its {kind}"] = f"it {self.explain(error)}"
            else:
                self._unlisted.pop(f"its {kind}", None)
        is_another = (
            shelf and instance.is_untouched and self._samples.take(instance.traits, fetched)
        )
        if is_another and fetched.is_first:
            self._tell(kind, lambda who: self._pool.routed(who) in (None, instance))
        if not is_passing and kind is Kind.TOOLS:
            self._set_problem(error)
        is_late = shelf and shelf.by_name and self._was_listed_without(instance)
        if shelf and has_changed and (not fetched.is_first or is_late):
            self._tell(kind, lambda who: self._concerns(instance, who))

    async def _pin_instructions(self, traits: Traits, text: str) -> None:
        with suppress(DatabaseError):  # Its lists fail too, and say so.
            self._greetings[as_greeted(traits)] = await self.stock.take_instructions(traits, text)

    async def _ask_afresh(self, traits: Traits) -> None:
        with suppress(UpstreamError), self._pool.fresh(traits) as instance:
            await self.sightings(instance, traits)

    def _reshelve(self) -> set[Kind]:
        lists = [live for instance in self._pool for live in instance.all_lists()]
        return {live.kind for live in lists if live.reshelve()} | self._samples.reshelve()

    def _tell(self, kind: Kind, concerns: Callable[[Caller], bool]) -> None:
        def is_meant(caller: Caller) -> bool:
            return self._person in (None, person_of(caller.principal.user)) and concerns(caller)

        self._watchers.tell(self.name, kind.changed, is_meant)

    def _new_tenant(self, person: str) -> "Server":
        limits = replace(self._limits, max_name=self.max_name)
        return Server(self.config, limits, self._around, lambda _: None, person)

    def _with_tokens_hidden(self, config: ServerConfig) -> ServerConfig:
        if isinstance(self.credential, Renewing):
            return replace(config, secrets=self.credential.secrets)
        return config

    def _was_listed_without(self, instance: Instance) -> bool:
        return time.monotonic() > instance.awaited_until or instance.supervisor.failures > 0

    def _concerns(self, instance: Instance, caller: Caller) -> bool:
        routed = self._pool.routed(caller)
        return routed is instance or (routed is None and instance.scope in (NOBODY_YET, EVERYONE))

    def _set_problem(self, error: UpstreamError | None) -> None:
        problem, self.failure = (self.explain(error), error.code) if error else (None, None)
        if problem != self.problem:
            self.problem = problem
            if self.has_settled and not self._is_closing:
                self._on_health(self)

    async def _await_first_outcome(self, until: float) -> None:
        if not self._first_outcome.is_set() and until > time.monotonic():
            await wait_until_set(self._first_outcome, until - time.monotonic())


def _named(live: LiveList, caller: Caller, name: str) -> Item | None:
    if live.shelf is None:
        raise unavailable(live.error or still_listing(live.kind))
    return (live.shelf.by_name if caller.server else live.shelf.by_public_name).get(name)
