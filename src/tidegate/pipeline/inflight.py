"""The calls that are running now: how many each user has, and a way to cut them off."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tidegate.core.call import Call, Continuation, Subject
from tidegate.core.principal import fold_case
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object
from tidegate.upstream.upstream import Upstream

MAX_CALLS_TOTAL = 8_000
MAX_CALLS_PER_SERVER = MAX_CALLS_TOTAL // 2
"""So that one which hangs leaves room for the others."""


class OrderingGate(NamedTuple):
    """A call's place among several that run at once, but are judged in their order."""

    ready: asyncio.Event
    done: asyncio.Event


class CallContext:
    ordering_gate: OrderingGate | None = None
    server: Upstream | None = None
    is_recorded = is_force_cancelled = False
    """`is_recorded` says that the intent was written, so the server may have been asked."""
    task: asyncio.Task[object] | None = None
    approval_id: str | None = None
    """The one that it has spent."""
    resumed_from: Continuation | None = None
    """The detour from which it has just returned."""
    paged_subject: Subject | None = None
    """The tool of whose earlier result it has read more."""
    unsubscribe: Callable[[], None]

    def __init__(self, call: Call) -> None:
        self.call = call
        self.audit_fields: Object = {}
        """What the guards want in its next record."""
        self.started_at = time.monotonic()
        self.user = fold_case(call.caller.principal.user)


class InFlightCalls:
    def __init__(self) -> None:
        self._by_user: dict[str, set[CallContext]] = {}
        self._by_server: dict[str, int] = {}
        self._total = 0

    def __iter__(self) -> Iterator[CallContext]:
        return iter([ctx for calls in self._by_user.values() for ctx in calls])

    def add(self, ctx: CallContext, limit: int) -> None:
        calls = self._by_user.setdefault(ctx.user, set())
        if len(calls) >= limit:
            advice = f"{len(calls)} of your calls are still running. Retry when one has ended."
            raise CallDenied(Deny(Reason.TOO_MANY_CALLS, advice, retry_after=1))
        if self._total >= max(MAX_CALLS_TOTAL, 2 * limit):
            raise _overload_error("The gateway")
        calls.add(ctx)
        self._total += 1

    def reserve_server(self, ctx: CallContext, server: Upstream, limit: int) -> None:
        if (running := self._by_server.get(server.name, 0)) >= max(MAX_CALLS_PER_SERVER, limit):
            raise _overload_error(f"The server `{server.name}`")
        ctx.server, self._by_server[server.name] = server, running + 1

    def remove(self, ctx: CallContext) -> None:
        if (calls := self._by_user.get(ctx.user)) and ctx in calls:
            calls.remove(ctx)
            self._total -= 1
        if not calls:
            self._by_user.pop(ctx.user, None)
        if ctx.server:
            self._by_server[ctx.server.name] -= 1

    def cancel_where(self, predicate: Callable[[Call], bool]) -> None:
        for ctx in self:
            if ctx.task and not ctx.is_force_cancelled and predicate(ctx.call):
                ctx.is_force_cancelled = True
                ctx.task.cancel()


def _overload_error(what: str) -> CallDenied:
    advice = f"{what} has too many calls running. This one was not made. Retry in a second."
    return CallDenied(Deny(Reason.TOO_MANY_CALLS, advice, retry_after=1))
