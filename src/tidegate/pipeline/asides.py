"""A server's questions between calls, and the answers that it gets."""

from tidegate.config.model import Mode
from tidegate.core.call import Ask, Caller
from tidegate.core.clock import new_id
from tidegate.core.verdict import Reason, Stopped
from tidegate.outbound.filters import Outbound
from tidegate.outbound.taint import Exposer
from tidegate.pipeline.holding import says_something
from tidegate.pipeline.recorder import Recorder
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.server import Server
from tidegate.wire.capabilities import ROOTS
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError


async def relay(
    snapshot: Snapshot,
    exposer: Exposer,
    recorder: Recorder,
    caller: Caller,
    server: Server | None,
    ask: Ask,
    question: Object,
) -> Object:
    if server is None or not snapshot.access.reaches(caller, server.name):
        raise RpcError(INTERNAL_ERROR, "No client can be asked.")
    if question["method"] == ROOTS:
        return await ask({"method": ROOTS, "params": {}})  # With no word of the server's.
    who, labeller, output = caller.principal, server.stock.labeller, server.of(caller).output
    exposure = output.exposure("questions")
    try:
        question = (await output.filtered(Outbound.QUESTION, question, exposure)).value
        await exposer.taint(who, exposure, new_id(), has_run=False)
        answer = await ask(question)
        await exposer.catch_up()
    except Stopped:
        raise RpcError(INTERNAL_ERROR, "The gateway could not check this request.") from None
    if (
        labeller.is_sink
        and says_something(answer)
        and snapshot.flow.could_leak_to(server.name, caller)
    ):
        is_enforced = snapshot.config.guard.mode is not Mode.OBSERVE
        recorder.turn_away(
            question["method"], Reason.PRIVATE_TO_SINK, who[:2], to=server.name, kept=is_enforced
        )
        if is_enforced:  # There is no call that could be approved, and made again.
            raise RpcError(INTERNAL_ERROR, "The gateway has kept the client's answer back.")
    return answer
