"""Telling a caller that its call has been judged, so that it can send the next one at once."""

import asyncio
from collections.abc import Awaitable, Callable

from tidegate.core.call import Call
from tidegate.pipeline import Pipeline
from tidegate.pipeline.flights import CallContext, OrderingGate
from tidegate.wire.codec import Object


def handle_call(
    pipeline: Pipeline, call: Call, on_admitted: Callable[[], object] | None
) -> Awaitable[Object]:
    """Tells once the call may go and its taint is stored. One that is stopped only ends."""
    if on_admitted and call.method == "tools/call":
        return _execute_and_notify(pipeline, call, on_admitted)
    return pipeline.handle(call)


async def _execute_and_notify(
    pipeline: Pipeline, call: Call, on_admitted: Callable[[], object]
) -> Object:
    ctx = CallContext(call)
    ordering_gate = ctx.ordering_gate = OrderingGate(asyncio.Event(), asyncio.Event())
    ordering_gate.ready.set()

    async def notify_admitted() -> None:
        await ordering_gate.done.wait()
        on_admitted()

    notifier = asyncio.create_task(notify_admitted())
    try:
        return await pipeline.execute(ctx)
    finally:
        notifier.cancel()
