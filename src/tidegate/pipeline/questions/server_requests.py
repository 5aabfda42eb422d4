"""Checks the questions that a server asks between calls, and the answers that it gets."""

from tidegate.config.guard import GuardMode
from tidegate.core.call import Ask, Caller
from tidegate.core.clock import new_id
from tidegate.core.verdict import CallDenied, Reason
from tidegate.core.wire.capabilities import ROOTS
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.pipeline.questions.imitation import mark_imitation
from tidegate.pipeline.recorder import CallRecorder
from tidegate.pipeline.snapshot import Snapshot
from tidegate.security.approvals.gate import answer_has_content
from tidegate.security.filters.message import Outbound


async def relay_server_request(
    snapshot: Snapshot, recorder: CallRecorder, caller: Caller, ask: Ask, server_name: str, question: Object
) -> Object:
    """Filter a question, taint the caller, ask it, and return the answer.

    An answer that could take private data to a sink is refused, not held.
    """
    server = snapshot.servers.get(server_name)
    if server is None or not snapshot.access.can_access_server(caller, server.name):
        raise RpcError(INTERNAL_ERROR, "No client can be asked.")
    if question["method"] == ROOTS:
        return await ask({"method": ROOTS, "params": {}})  # None of the server's text is passed on.
    principal, labeller, output = caller.principal, server.catalog_builder.labeller, server.for_caller(caller).output
    read_labels = output.read_labels_for("questions")
    try:
        question = (await output.chain.run(Outbound.QUESTION, question, read_labels)).value
        await snapshot.flow.taints.taint(principal, None, read_labels, new_id(), has_run=False)
        answer = await ask(mark_imitation(server.name, question))
        await snapshot.flow.taints.catch_up()
    except CallDenied:
        raise RpcError(INTERNAL_ERROR, "The gateway could not check this request.") from None
    if labeller.is_sink and answer_has_content(answer) and snapshot.flow.could_leak_to(server.name, caller, None):
        method, is_enforced = question["method"], snapshot.config.guard.mode is not GuardMode.OBSERVE
        recorder.record_rejection(method, Reason.PRIVATE_TO_SINK, principal[:2], to=server.name, kept=is_enforced)
        if is_enforced:  # There is no call that could be approved, and made again.
            raise RpcError(INTERNAL_ERROR, "The gateway has kept the client's answer back.")
    return answer
