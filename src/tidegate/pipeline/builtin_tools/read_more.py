"""`tidegate__read_more`, which gives the next page of a result that the output cap has cut."""

from collections.abc import Sequence
from typing import ClassVar

from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.call import Caller
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object, value_at
from tidegate.pipeline.builtin_tool import BuiltinTool
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.forward import with_provenance
from tidegate.pipeline.output.notes import READ_MORE_NAME
from tidegate.pipeline.output.pages import TTL_SECONDS
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot

_NO_SUCH_PAGE = (
    "There is nothing at this cursor: it was not copied exactly, or the rest has expired. That is "
    f"kept for {TTL_SECONDS // 60} minutes at most, and not across a restart. What you have of "
    "the result is incomplete. Its call has run: repeat it only if that is harmless."
)


class ReadMore(BuiltinTool):
    """Gives a stored page, and taints the caller as the original result did."""

    name = READ_MORE_NAME
    input_schema: ClassVar[Object] = {
        "type": "object",
        "properties": {"cursor": {"type": "string", "description": "From the truncated result."}},
        "required": ["cursor"],
    }

    def __init__(self, pipeline: Pipeline) -> None:
        self._cap = pipeline.cap

    def definition(self, snapshot: Snapshot, caller: Caller, tools: Sequence[CatalogEntry]) -> Object | None:
        if not (tools or caller.uses_search):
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
        page = await self._cap.get_page(call.caller.principal, value_at(call.params, ("arguments", "cursor")))
        servers, access = snapshot.servers, snapshot.access
        if not (page and page.subject.server in servers and access.can_see(call.caller, page.subject)):
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, _NO_SUCH_PAGE))
        ctx.page, call.subject = page, page.subject._replace(name=self.name, source=None)

    async def call(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        assert ctx.page
        ctx.call.read_labels = ctx.page.read_labels
        return with_provenance(ctx.call, snapshot.config.servers[ctx.page.subject.server], ctx.page.result)
