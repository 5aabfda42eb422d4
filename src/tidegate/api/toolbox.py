"""The tools that a model has been given, and which of them it means."""

from difflib import get_close_matches

from tidegate.api import functions
from tidegate.api.client import GatewayClient
from tidegate.api.errors import TidegateError, is_unknown_tool
from tidegate.api.results import error_result
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.public_names import SEPARATOR
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object
from tidegate.pipeline.builtin_tools.names import CALL_TOOLS, NOT_IN_A_BATCH, SEARCH_TOOLS


class Toolbox:
    def __init__(self, client: GatewayClient) -> None:
        self.client = client
        self._tools: dict[str, Object] = {}
        """By their functions' names."""
        self._use_search: bool | None = None
        """Whether the model was last given the search. None while it has been given nothing."""

    async def list_for_model(self, *, use_search: bool) -> list[Object]:
        tools = await self.client.list_definitions(ListKind.TOOLS, use_search=use_search)
        self._use_search = use_search
        if not use_search:
            self._tools = {functions.function_name(tool["name"]): tool for tool in tools}
        return tools

    async def is_search_tool(self, name: str) -> bool:
        """A server with no prefix may have a tool of the same name."""
        if name not in (SEARCH_TOOLS, CALL_TOOLS) or not self.client.transport.can_search:
            return False
        if self._use_search is None:
            await self.list_for_model(use_search=False)
        return bool(self._use_search) or name not in self._tools

    async def resolve_call(self, name: str, arguments: Object) -> tuple[str, Object]:
        """The reply may be to a list that another host gave, in another process."""
        if not functions.may_be_renamed(name):
            return name, arguments
        if name not in self._tools and not self._use_search:
            await self.list_for_model(use_search=False)
        if (tool := self._tools.get(name)) is None:
            return name, arguments
        return tool["name"], arguments

    def error_result_for(self, name: str, error: TidegateError) -> Object:
        if not is_unknown_tool(error):
            return error_result(str(error))
        if self._use_search and name == SEARCH_TOOLS:
            return error_result(NOT_IN_A_BATCH)
        advice = f"There is no tool `{shorten(name, 100)}`."
        with_prefix = [known for known in self._tools if known.endswith(SEPARATOR + name)]
        if nearest := with_prefix[:3] or get_close_matches(name[:100], self._tools):
            advice += f" The nearest names: {', '.join(nearest)}."
        where = f"that {SEARCH_TOOLS} finds" if self._use_search else "that you were given"
        return error_result(f"{advice} Use only the tools {where}.")
