"""`tidegate__read_more`, which gives the next page of a result that was cut, or the servers' instructions."""

import asyncio
from collections.abc import Sequence
from typing import ClassVar

from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.call import Call, Caller
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object, value_at
from tidegate.pipeline.builtin_tool import BuiltinTool
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.forward import with_provenance
from tidegate.pipeline.instructions import InstructionsCursor, is_too_long
from tidegate.pipeline.output.notes import READ_MORE_NAME
from tidegate.pipeline.output.pages import TTL_SECONDS
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.upstream import Upstream

_CURSOR_PATH = "arguments", "cursor"
_NO_SUCH_PAGE = (
    "There is nothing at this cursor: it was not copied exactly, or the rest has expired. That is "
    f"kept for {TTL_SECONDS // 60} minutes at most, and not across a restart. What you have of "
    "the result is incomplete. Its call has run: repeat it only if that is harmless."
)
_NO_SUCH_INSTRUCTIONS = (
    "There are no instructions at this cursor: no such server has any, or they have changed. "
    'For all that there are, use {"cursor": "instructions"}.'
)


class ReadMore(BuiltinTool):
    """Gives a stored page, and taints the caller as the original result did. It also gives instructions."""

    name = READ_MORE_NAME
    input_schema: ClassVar[Object] = {
        "type": "object",
        "properties": {"cursor": {"type": "string", "description": "From the truncated result."}},
        "required": ["cursor"],
    }

    def __init__(self, pipeline: Pipeline) -> None:
        self._cap = pipeline.cap

    def definition(self, snapshot: Snapshot, caller: Caller, tools: Sequence[CatalogEntry]) -> Object | None:
        if not (tools or caller.uses_search or _has_long_instructions(snapshot, caller)):
            return None
        return {
            "name": self.name,
            "title": "Read more of a result",
            "description": "Gives the next part of a tool's result that was truncated.",
            "inputSchema": self.input_schema,
            "annotations": {"readOnlyHint": True, "idempotentHint": True, "openWorldHint": False},
        }

    async def prepare(self, snapshot: Snapshot, ctx: CallContext) -> None:
        """Find the page. The caller must still be allowed the tool that gave it."""
        call = ctx.call
        if InstructionsCursor.parse(cursor := value_at(call.params, _CURSOR_PATH)):
            return
        page = await self._cap.get_page(call.caller.principal, cursor)
        servers, access = snapshot.servers, snapshot.access
        if not (page and page.subject.server in servers and access.can_see(call.caller, page.subject)):
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, _NO_SUCH_PAGE))
        ctx.page, call.subject = page, page.subject._replace(name=self.name, source=None)

    async def call(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        if cursor := InstructionsCursor.parse(value_at(ctx.call.params, _CURSOR_PATH)):
            return await _read_instructions(snapshot, ctx.call, cursor)
        assert ctx.page
        ctx.call.read_labels = ctx.page.read_labels
        return with_provenance(ctx.call, snapshot.config.servers[ctx.page.subject.server], ctx.page.result)


async def _read_instructions(snapshot: Snapshot, call: Call, cursor: InstructionsCursor) -> Object:
    """Give a page of the instructions. A model may know a server only by its tools' prefix, so that names it too."""
    servers = _servers_for(snapshot, caller := call.caller)
    servers = [server for server in servers if cursor.server in (None, server.name, server.config.prefix)]
    await asyncio.gather(*(server.catalogs.wait_for_handshake(caller) for server in servers))
    texts = await snapshot.merged_catalog.read_instructions(caller, call.conversation, servers)
    if page := cursor.page(texts, snapshot.config.limits.max_output):
        return page
    raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, _NO_SUCH_INSTRUCTIONS))


def _has_long_instructions(snapshot: Snapshot, caller: Caller) -> bool:
    servers = _servers_for(snapshot, caller)
    return is_too_long(
        {server: text for server in servers if (text := server.catalogs.instructions(caller.traits).raw)}
    )


def _servers_for(snapshot: Snapshot, caller: Caller) -> list[Upstream]:
    return [server.for_caller(caller) for server in snapshot.router.servers_for(caller)]
