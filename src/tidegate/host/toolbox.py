"""The tools that a model has been given, and which of them it means."""

from difflib import get_close_matches

from tidegate.catalog.kinds import Kind
from tidegate.catalog.naming import SEPARATOR
from tidegate.core.text import shortened
from tidegate.host import functions
from tidegate.host.client import Client
from tidegate.host.errors import TidegateError, is_unknown_tool
from tidegate.host.results import failure
from tidegate.pipeline.search.definitions import CALL_TOOLS, NOT_IN_A_BATCH, SEARCH_TOOLS
from tidegate.wire.codec import Object


class Toolbox:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._tools: dict[str, Object] = {}
        """By their functions' names."""
        self._searches: bool | None = None
        """Whether the model was last given the search. None while it has been given nothing."""

    async def offer(self, *, searches: bool) -> list[Object]:
        tools = await self.client.listing(Kind.TOOLS, searches=searches)
        self._searches = searches
        if not searches:
            self._tools = {functions.function_name(tool["name"]): tool for tool in tools}
        return tools

    async def is_of_search(self, name: str) -> bool:
        """A server with no prefix may have a tool of the same name."""
        if name not in (SEARCH_TOOLS, CALL_TOOLS) or not self.client.line.can_search:
            return False
        if self._searches is None:
            await self.offer(searches=False)
        return bool(self._searches) or name not in self._tools

    async def meant(self, name: str, arguments: Object) -> tuple[str, Object]:
        """The reply may be to a list that another host gave, in another process."""
        if not functions.may_be_renamed(name):
            return name, arguments
        if name not in self._tools and not self._searches:
            await self.offer(searches=False)
        if (tool := self._tools.get(name)) is None:
            return name, arguments
        return tool["name"], arguments

    def advice_on(self, name: str, error: TidegateError) -> Object:
        if not is_unknown_tool(error):
            return failure(str(error))
        if self._searches and name == SEARCH_TOOLS:
            return failure(NOT_IN_A_BATCH)
        advice = f"There is no tool `{shortened(name, 100)}`."
        with_prefix = [one for one in self._tools if one.endswith(SEPARATOR + name)]
        if nearest := with_prefix[:3] or get_close_matches(name[:100], self._tools):
            advice += f" The nearest names: {', '.join(nearest)}."
        where = f"that {SEARCH_TOOLS} finds" if self._searches else "that you were given"
        return failure(f"{advice} Use only the tools {where}.")
