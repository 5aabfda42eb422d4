"""Calls of the gateway's own tools."""

from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.pipeline import connecting, provenance
from tidegate.pipeline.flights import CallContext
from tidegate.pipeline.output.cap import NO_SUCH_PAGE, READ_MORE_TOOL, OutputCap
from tidegate.pipeline.recorder import CallRecorder
from tidegate.pipeline.snapshot import Snapshot
from tidegate.wire.codec import Object


async def call_builtin_tool(
    snapshot: Snapshot, ctx: CallContext, recorder: CallRecorder, cap: OutputCap
) -> Object:
    call = ctx.call
    if call.params["name"] == connecting.CONNECT_TOOL:
        await recorder.record_start(snapshot, ctx)
        return connecting.call_connect_tool(snapshot.router.servers_for(call.caller), call)
    page = await cap.get_page(call)
    server = snapshot.config.servers.get(page.subject.server) if page else None
    if not (page and server and snapshot.access.can_see(call.caller, page.subject)):
        raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, NO_SUCH_PAGE))
    call.subject = page.subject._replace(name=READ_MORE_TOOL["name"], source=None)
    await recorder.record_start(snapshot, ctx)
    call.read_labels, ctx.paged_subject = page.read_labels, page.subject
    provenance.add_provenance(call, server, page.result)
    return page.result
