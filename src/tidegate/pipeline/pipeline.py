"""The life of a call."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tidegate.auth.identity.assertions import IdentityAssertions
from tidegate.auth.identity.directory import Directory
from tidegate.config.model import Config
from tidegate.core.call import Ask, Call, Caller, Notify
from tidegate.core.clock import new_id
from tidegate.core.tasks import TaskSet
from tidegate.core.verdict import CallDenied, Reason
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.pipeline import refusals
from tidegate.pipeline.builtin_tools import connect_account, read_more
from tidegate.pipeline.call_guards import admit
from tidegate.pipeline.forward import SUBSCRIBE, Forwarder
from tidegate.pipeline.inflight import CallContext, InFlightCalls
from tidegate.pipeline.listing import BUILTIN_TOOLS
from tidegate.pipeline.output.cap import OutputCap
from tidegate.pipeline.questions import server_requests, url_elicitation
from tidegate.pipeline.recorder import CallRecorder
from tidegate.pipeline.result_steps import finalize_result
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.subscriptions import ResourceSubscriptions
from tidegate.pipeline.tracing import Tracing
from tidegate.pipeline.warden import Warden
from tidegate.security.approvals import gate
from tidegate.security.audit.writer import AuditWriter
from tidegate.security.guards.blocks import BlockList
from tidegate.store.cluster import RateLimiter
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.upstream.manager import UpstreamManager

if TYPE_CHECKING:
    from tidegate.pipeline.builtin_tools.search import SearchTools

_FORWARDED_METHODS = frozenset({"tools/call", "prompts/get", "resources/read", "completion/complete"})


class Pipeline:
    def __init__(
        self,
        config: Config,
        upstreams: UpstreamManager,
        warden: Warden,
        audit_writer: AuditWriter,
        assertions: IdentityAssertions,
        tracing: Tracing | None,
        rate_limiter: RateLimiter,
        rpc: ReplicaRpc | None,
    ) -> None:
        self.upstreams = upstreams
        self.warden = warden
        self.assertions = assertions
        self.blocks = BlockList()
        self.directory = Directory()
        self.snapshot = Snapshot(config, upstreams.servers, self.blocks, self.directory, warden, upstreams.data_dir)
        self.in_flight = InFlightCalls()
        self.background = TaskSet()
        self.recorder = CallRecorder(audit_writer)
        self.subscriptions = ResourceSubscriptions(lambda: self.snapshot)
        self.rpc = rpc
        self.replica_id = rpc.id if rpc else ""
        """Begins the name of whatever only this process holds."""
        self.cap = OutputCap(rpc)
        self._loop = asyncio.get_running_loop()
        self._rate_limiter = rate_limiter
        self._tracing = tracing
        self._taint_tracker = warden.taint_tracker
        self._forwarder = Forwarder(assertions, self.directory, self.subscriptions, warden.taint_tracker)
        self._waiters: dict[str, url_elicitation.Waiter] = {
            connect_account.WAIT_KIND: partial(connect_account.wait_for_account, upstreams.account_index),
            gate.WAIT_KIND: warden.approval_gate.wait_for_decision,
        }
        upstreams.notification_hub.question_guard = self._handle_server_request

    def handle(self, call: Call) -> Coroutine[None, None, Object]:
        """The result of a request. A protocol error is raised as `RpcError`."""
        if call.method in _FORWARDED_METHODS:
            return self.execute(CallContext(call))
        if call.caller.uses_search and call.method == "tools/list":
            return self.search.list_tools(call)
        return self.snapshot.merged_catalog.list(call)

    async def _run_stages(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        """Resolve, judge, record, send, finish, and taint. Any step may raise `CallDenied`."""
        call, taint_tracker = ctx.call, self._taint_tracker
        if taint_tracker.cache_sync.is_stale:
            await taint_tracker.catch_up()
        if self.blocks.blocks_principal(call.caller.principal):
            raise CallDenied(refusals.blocked_denial(may_have_run=False))
        try:
            if call.method == "tools/call" and call.params.get("name") in BUILTIN_TOOLS:
                result = await read_more.call_builtin_tool(snapshot, ctx, self.recorder, self.cap)
            elif call.caller.uses_search and self.search.handles(call):
                await self.recorder.record_start(snapshot, ctx)
                result = await self.search.call_tool(snapshot, call)
            else:
                target = await snapshot.router.resolve(call)
                self.in_flight.reserve_server(ctx, target.server, snapshot.config.limits.max_in_flight)
                await admit(snapshot, ctx, target, self._rate_limiter, self.warden)
                await self.recorder.record_start(snapshot, ctx)
                result = await self._forwarder.forward(snapshot, ctx, target)
                result = finalize_result(snapshot, call, target, result, self.cap)
        except (RpcError, CallDenied):
            await taint_tracker.taint_for_call(call, has_run=ctx.is_recorded)
            raise
        # Again: the scan may have found a secret, or a person cleared the taint meanwhile.
        await taint_tracker.taint_for_call(call, has_run=True)
        return result

    async def execute(self, ctx: CallContext) -> Object:
        """One round of a call, with a record of its end, whichever way that comes."""
        snapshot, call = self.snapshot, ctx.call
        call.id = call.continuation.call_id if call.continuation else new_id()
        ctx.task = asyncio.current_task(self._loop)
        span = self._tracing and self._tracing.start_span(call)
        outcome, verdict = "gateway_error", None
        try:
            self.in_flight.add(ctx, snapshot.config.limits.max_in_flight)
            if url_elicitation.is_resuming(call):
                seconds = snapshot.config.limits.input_timeout
                ctx.resumed_from = await url_elicitation.resume(call, self._waiters, seconds)
                snapshot = self.snapshot
            result = await self._run_stages(snapshot, ctx)
            outcome = refusals.outcome_of(result)
            return result
        except CallDenied as denied:
            verdict = denied.verdict
        except RpcError as error:
            outcome = refusals.outcome_of_error(error, was_sent=ctx.is_recorded)
            raise
        except asyncio.CancelledError:
            outcome = Reason.BLOCKED if ctx.is_force_cancelled else "cancelled"
            if not (ctx.is_force_cancelled and ctx.task) or ctx.task.uncancel():
                raise
            verdict = refusals.blocked_denial(may_have_run=ctx.is_recorded)
        finally:
            self.in_flight.remove(ctx)
            outcome = str(verdict.reason if verdict else outcome)
            self.recorder.record_end(snapshot, ctx, outcome, verdict)
            if span and self._tracing:
                self._tracing.end_span(span, call, outcome)
        if ctx.approval_id and not verdict.may_have_run:
            await self.warden.approval_gate.refund(ctx.approval_id)
        elicitation = verdict.link and url_elicitation.request(call, verdict.link, ctx.resumed_from)
        return elicitation or refusals.denial_result(call, verdict)

    @cached_property
    def search(self) -> "SearchTools":
        from tidegate.pipeline.builtin_tools.search import SearchTools

        return SearchTools(self)

    async def subscribe(self, caller: Caller, uri: object, notify: Notify) -> Callable[[], None]:
        """Have updates of a resource told, until the function that this gives is called."""
        ctx = CallContext(Call(caller, SUBSCRIBE, {"uri": uri}, notify))
        await self.execute(ctx)
        return ctx.unsubscribe

    def still_allows(self, call: Call) -> bool:
        """For what a call has left behind, such as a task's result."""
        sees = partial(self.snapshot.access.can_see, call.caller)
        return all(sees(one.subject) for one in (call, *call.subcalls) if one.subject)

    async def reapply_taint(self, call: Call) -> None:
        """The same goes for its taint, which a person may have cleared since."""
        for one in (call, *call.subcalls):
            await self._taint_tracker.taint_or_rpc_error(call.caller.principal, one.read_labels)

    def notify_roots_changed(self, caller: Caller) -> None:
        for server in self.snapshot.router.servers_for(caller):
            server.for_caller(caller).notify_roots_changed(caller)

    def _handle_server_request(self, caller: Caller, server: str, ask: Ask, question: Object) -> Awaitable[Object]:
        upstream = self.upstreams.servers.get(server)
        return server_requests.relay_server_request(
            self.snapshot, self._taint_tracker, self.recorder, caller, upstream, ask, question
        )
