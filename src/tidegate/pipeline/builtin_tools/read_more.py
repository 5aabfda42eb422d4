"""Calls of the gateway's own tools."""

from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object
from tidegate.pipeline import provenance
from tidegate.pipeline.builtin_tools import connect_account
from tidegate.pipeline.inflight import CallContext
from tidegate.pipeline.output.cap import NO_SUCH_PAGE, READ_MORE_TOOL, OutputCap
from tidegate.pipeline.recorder import CallRecorder
from tidegate.pipeline.snapshot import Snapshot


async def call_builtin_tool(snapshot: Snapshot, ctx: CallContext, recorder: CallRecorder, cap: OutputCap) -> Object:
    call = ctx.call
    if call.params["name"] == connect_account.CONNECT_TOOL:
        await recorder.record_start(snapshot, ctx)
        return connect_account.call_connect_tool(snapshot.router.servers_for(call.caller), call)
    page = await cap.get_page(call)
    server = snapshot.config.servers.get(page.subject.server) if page else None
    if not (page and server and snapshot.access.can_see(call.caller, page.subject)):
        raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, NO_SUCH_PAGE))
    call.subject = page.subject._replace(name=READ_MORE_TOOL["name"], source=None)
    await recorder.record_start(snapshot, ctx)
    call.read_labels, ctx.paged_subject = page.read_labels, page.subject
    provenance.add_provenance(call, server, page.result)
    return page.result
