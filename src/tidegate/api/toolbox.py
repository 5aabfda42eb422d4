"""Maps the tool names that a model uses back to the gateway's tools."""

import secrets
from copy import copy
from difflib import get_close_matches

from tidegate.api.client import GatewayClient
from tidegate.api.errors import TidegateError, is_unknown_tool
from tidegate.api.formats import function_name, may_be_renamed
from tidegate.api.results import error_result
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.public_names import SEPARATOR
from tidegate.core.builtin_names import CALL_TOOLS, NOT_IN_A_BATCH, SEARCH_TOOLS
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object


class Toolbox:
    """Remembers which tools a model was given, in order to resolve its calls."""

    def __init__(self, client: GatewayClient) -> None:
        self.client = client
        self._tool_names: dict[str, str] = {}
        """The gateway's name for each tool, by the name that the model knows."""
        self._use_search: bool | None = None
        """Whether the model was last given the search tools. None until something has been listed."""

    def in_conversation(self, conversation_id: str | None) -> "Toolbox":
        """Return a toolbox for one conversation, or for a new one. It starts with what this one has listed."""
        toolbox = copy(self)
        toolbox.client = self.client.in_conversation(conversation_id or secrets.token_hex(12))
        return toolbox

    async def list_for_model(self, *, use_search: bool) -> list[Object]:
        """Return the MCP definitions of the tools to give a model, and remember them."""
        tools = await self.client.list_definitions(ListKind.TOOLS, use_search=use_search)
        self._use_search = use_search
        if not use_search:
            self._tool_names = {function_name(tool["name"]): tool["name"] for tool in tools}
        return tools

    async def is_search_tool(self, name: str) -> bool:
        """Whether a name means one of the gateway's search tools. A server with no prefix may use the same name."""
        if name not in (SEARCH_TOOLS, CALL_TOOLS) or not self.client.transport.can_search:
            return False
        if self._use_search is None:
            await self.list_for_model(use_search=False)
        return bool(self._use_search) or name not in self._tool_names

    async def original_name(self, name: str) -> str:
        """Return the gateway's name for the tool that a model has called.

        This may have to list the tools, since the model may have got its list from a `Host` in another process.
        """
        if not may_be_renamed(name):
            return name
        if name not in self._tool_names and not self._use_search:
            await self.list_for_model(use_search=False)
        return self._tool_names.get(name, name)

    def error_result_for(self, name: str, error: TidegateError) -> Object:
        """Turn an error into a result for the model. For an unknown tool, it suggests the nearest names."""
        if not is_unknown_tool(error):
            return error_result(str(error))
        if self._use_search and name == SEARCH_TOOLS:
            return error_result(NOT_IN_A_BATCH)
        advice = f"There is no tool `{shorten(name, 100)}`."
        with_prefix = [known for known in self._tool_names if known.endswith(SEPARATOR + name)]
        if nearest := with_prefix[:3] or get_close_matches(name[:100], self._tool_names):
            advice += f" The nearest names: {', '.join(nearest)}."
        where = f"that {SEARCH_TOOLS} finds" if self._use_search else "that you were given"
        return error_result(f"{advice} Use only the tools {where}.")
