"""The endpoint that keeps a caller's tools behind two: one finds them, and one calls them."""

from typing import TYPE_CHECKING

from tidegate.core.call import Call
from tidegate.core.wire.codec import Object
from tidegate.pipeline.builtin_tools import connect_account
from tidegate.pipeline.builtin_tools.search import batch, definitions, matches
from tidegate.pipeline.builtin_tools.search.searcher import ToolSearcher
from tidegate.pipeline.listing import reject_cursor
from tidegate.pipeline.output.cap import READ_MORE_TOOL
from tidegate.pipeline.snapshot import Snapshot

if TYPE_CHECKING:
    from tidegate.pipeline import Pipeline


class SearchTools:
    def __init__(self, pipeline: "Pipeline") -> None:
        self._searcher = ToolSearcher(pipeline.upstreams, pipeline.background)
        self._pipeline = pipeline

    def handles(self, call: Call) -> bool:
        return call.method == "tools/call" and call.params.get("name") in definitions.TOOL_NAMES

    async def call_tool(self, snapshot: Snapshot, call: Call) -> Object:
        if call.params["name"] == definitions.CALL_TOOLS:
            return await batch.run_batch(self._pipeline, call)
        query, limit = definitions.parse_search(call.params.get("arguments"))
        found = await self._searcher.search(snapshot, call.caller, query, limit)
        return await matches.build_result(snapshot, call.caller, found)

    async def list_tools(self, call: Call) -> Object:
        reject_cursor(call)
        snapshot, caller = self._pipeline.snapshot, call.caller
        tools = definitions.tool_definitions(await self._searcher.usable_tools(snapshot, caller))
        tools += [READ_MORE_TOOL, *connect_account.tool_definitions(snapshot.router.servers_for(caller), caller)]
        return {"resultType": "complete", "tools": tools}
