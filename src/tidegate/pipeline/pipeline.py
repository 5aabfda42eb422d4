"""The life of a call."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tidegate.audit.trail import Trail
from tidegate.config.model import Config
from tidegate.core.background import Background
from tidegate.core.call import Ask, Call, Caller, Notify
from tidegate.core.clock import new_id
from tidegate.core.verdict import Reason, Stopped
from tidegate.guards.blocks import Blocks
from tidegate.identity.assertions import Assertions
from tidegate.identity.directory import Directory
from tidegate.pipeline import asides, connecting, detours, holding, own_tools, refusals
from tidegate.pipeline.admitting import admit
from tidegate.pipeline.courier import SUBSCRIBE, Courier
from tidegate.pipeline.finishing import finished
from tidegate.pipeline.flights import Flight, Flights
from tidegate.pipeline.output.cap import OutputCap
from tidegate.pipeline.overview import OWN_TOOLS
from tidegate.pipeline.recorder import Recorder
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.subscriptions import Subscriptions
from tidegate.pipeline.tracing import Tracing
from tidegate.pipeline.warden import Warden
from tidegate.store.shared import Spend
from tidegate.store.shared.peers import Peers
from tidegate.upstream.fleet import Fleet
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

if TYPE_CHECKING:
    from tidegate.pipeline.search import Search

_RELAYED = frozenset({"tools/call", "prompts/get", "resources/read", "completion/complete"})


class Pipeline:
    def __init__(
        self,
        config: Config,
        fleet: Fleet,
        warden: Warden,
        trail: Trail,
        assertions: Assertions,
        tracing: Tracing | None,
        spend: Spend,
        peers: Peers | None,
    ) -> None:
        self.fleet = fleet
        self.warden = warden
        self.assertions = assertions
        self.blocks = Blocks()
        self.directory = Directory()
        self.snapshot = Snapshot(
            config, fleet.servers, self.blocks, self.directory, warden, fleet.data
        )
        self.flights = Flights()
        self.background = Background()
        self.recorder = Recorder(trail)
        self.subscriptions = Subscriptions(lambda: self.snapshot)
        self.peers = peers
        self.replica = peers.id if peers else ""
        """Begins the name of whatever only this process holds."""
        self.cap = OutputCap(peers)
        self._loop = asyncio.get_running_loop()
        self._spend = spend
        self._tracing = tracing
        self._exposer = warden.exposer
        self._courier = Courier(assertions, self.directory, self.subscriptions, warden.exposer)
        self._waiters: dict[str, detours.Waiter] = {
            connecting.AWAITED: partial(connecting.await_account, fleet.book),
            holding.AWAITED: warden.holding.await_decision,
        }
        fleet.watchers.screen = self._ask_between_calls

    def handle(self, call: Call) -> Coroutine[None, None, Object]:
        """The result of a request. A protocol error is raised as `RpcError`."""
        if call.method in _RELAYED:
            return self.fly(Flight(call))
        if call.caller.searches and call.method == "tools/list":
            return self.search.list(call)
        return self.snapshot.overview.list(call)

    async def _relay(self, snapshot: Snapshot, flight: Flight) -> Object:
        """Resolve, judge, record, send, finish, and taint. Any step may raise `Stopped`."""
        call, exposer = flight.call, self._exposer
        if exposer.follower.is_behind:
            await exposer.catch_up()
        if self.blocks.stop_principal(call.caller.principal):
            raise Stopped(refusals.blocked(may_have_run=False))
        try:
            if call.method == "tools/call" and call.params.get("name") in OWN_TOOLS:
                result = await own_tools.answer(snapshot, flight, self.recorder, self.cap)
            elif call.caller.searches and self.search.answers(call):
                await self.recorder.begin(snapshot, flight)
                result = await self.search.answer(snapshot, call)
            else:
                target = await snapshot.router.resolve(call)
                self.flights.head_for(flight, target.server, snapshot.config.limits.max_in_flight)
                await admit(snapshot, flight, target, self._spend, self.warden)
                await self.recorder.begin(snapshot, flight)
                result = await self._courier.send(snapshot, flight, target)
                result = finished(snapshot, call, target, result, self.cap)
        except (RpcError, Stopped):
            await exposer.taint_by(call, has_run=flight.is_recorded)
            raise
        # Again: the scan may have found a secret, or a person cleared the taint meanwhile.
        await exposer.taint_by(call, has_run=True)
        return result

    async def fly(self, flight: Flight) -> Object:
        """One round of a call, with a record of its end, whichever way that comes."""
        snapshot, call = self.snapshot, flight.call
        call.id = call.resumes.call_id if call.resumes else new_id()
        flight.task = asyncio.current_task(self._loop)
        span = self._tracing and self._tracing.begin(call)
        outcome, verdict = "gateway_error", None
        try:
            self.flights.enter(flight, snapshot.config.limits.max_in_flight)
            if detours.is_returning(call):
                seconds = snapshot.config.limits.input_timeout
                flight.came_from = await detours.come_back(call, self._waiters, seconds)
                snapshot = self.snapshot
            result = await self._relay(snapshot, flight)
            outcome = refusals.outcome_of(result)
            return result
        except Stopped as stopped:
            verdict = stopped.verdict
        except RpcError as error:
            outcome = refusals.outcome_of_error(error, was_sent=flight.is_recorded)
            raise
        except asyncio.CancelledError:
            outcome = Reason.BLOCKED if flight.was_cut_off else "cancelled"
            if not (flight.was_cut_off and flight.task) or flight.task.uncancel():
                raise
            verdict = refusals.blocked(may_have_run=flight.is_recorded)
        finally:
            self.flights.leave(flight)
            outcome = str(verdict.reason if verdict else outcome)
            self.recorder.end(snapshot, flight, outcome, verdict)
            if span and self._tracing:
                self._tracing.end(span, call, outcome)
        if flight.approval and not verdict.may_have_run:
            await self.warden.holding.refund(flight.approval)
        detour = verdict.link and detours.offer(call, verdict.link, flight.came_from)
        return detour or refusals.refusal(call, verdict)

    @cached_property
    def search(self) -> "Search":
        from tidegate.pipeline.search import Search

        return Search(self)

    async def subscribe(self, caller: Caller, uri: object, notify: Notify) -> Callable[[], None]:
        """Have updates of a resource told, until the function that this gives is called."""
        flight = Flight(Call(caller, SUBSCRIBE, {"uri": uri}, notify))
        await self.fly(flight)
        return flight.unsubscribe

    def still_allows(self, call: Call) -> bool:
        """For what a call has left behind, such as a task's result."""
        sees = partial(self.snapshot.access.sees, call.caller)
        return all(sees(one.subject) for one in (call, *call.parts) if one.subject)

    async def show_again(self, call: Call) -> None:
        """The same goes for its taint, which a person may have cleared since."""
        for one in (call, *call.parts):
            await self._exposer.taint_or_fail(call.caller.principal, one.exposure)

    def tell_of_new_roots(self, caller: Caller) -> None:
        for server in self.snapshot.router.servers_of(caller):
            server.of(caller).tell_of_new_roots(caller)

    def _ask_between_calls(
        self, caller: Caller, server: str, ask: Ask, question: Object
    ) -> Awaitable[Object]:
        asker = self.fleet.servers.get(server)
        return asides.relay(
            self.snapshot, self._exposer, self.recorder, caller, asker, ask, question
        )
