"""What a program does with a gateway."""

from collections.abc import Mapping
from typing import Any

from tidegate.api.batch import ToolCallBatch
from tidegate.api.client import GatewayClient
from tidegate.api.errors import TidegateError
from tidegate.api.formats import AnthropicFormat, OpenAIFormat
from tidegate.api.results import IncompleteResult, Result, Step
from tidegate.api.toolbox import Toolbox
from tidegate.catalog.kinds import ListKind
from tidegate.pipeline.builtin_tools.names import SEARCH_TOOLS


class Host:
    """Made by `open_config` or `connect`. Definitions and contents are MCP's own JSON."""

    _client: GatewayClient
    _toolbox: Toolbox

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TidegateError("Get a Host from `async with tidegate.open_config()`, or `connect`.")

    async def list_tools(self) -> list[dict[str, Any]]:
        """Every tool that the caller may use."""
        return await self._client.list_definitions(ListKind.TOOLS)

    async def search(self, query: str, *, limit: int = 5) -> list[dict[str, Any]]:
        """The tools that best match the query, the best first."""
        params = {"name": SEARCH_TOOLS, "arguments": {"query": query, "limit": limit}}
        found = await self._client.request("tools/call", params, use_search=True)
        if (result := Result(name=SEARCH_TOOLS, arguments={}, raw=found, seconds=0)).is_error:
            error = TidegateError(result.text)
            error.verdict = result.verdict
            raise error
        tools: list[dict[str, Any]] = result.data["tools"]
        return tools

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Call a tool, and give all of its result, however the gateway has capped it.

        A tool's failure, or the gateway's verdict, is a result. An unknown name is raised.
        """
        if not (isinstance(name, str) and isinstance(arguments, Mapping | None)):
            raise TidegateError("Give call a tool's name, and its arguments as a dict.")
        result = await self._client.call(name, dict(arguments or {}))
        if isinstance(result, IncompleteResult):
            raise TidegateError(result.problem)
        return result

    async def list_resources(self) -> list[dict[str, Any]]:
        """Those with a fixed URI."""
        return await self._client.list_definitions(ListKind.RESOURCES)

    async def list_resource_templates(self) -> list[dict[str, Any]]:
        """The patterns of further URIs."""
        return await self._client.list_definitions(ListKind.TEMPLATES)

    async def read_resource(self, uri: str) -> list[dict[str, Any]]:
        """Its contents, each with `text` or `blob`."""
        return list((await self._client.request("resources/read", {"uri": uri}))["contents"])

    async def list_prompts(self) -> list[dict[str, Any]]:
        """Each with its `arguments`, if it takes any."""
        return await self._client.list_definitions(ListKind.PROMPTS)

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        """Its messages."""
        if not isinstance(arguments, Mapping | None):
            raise TidegateError("Give get_prompt a prompt's name, and its arguments as a dict.")
        params = {"name": name, "arguments": dict(arguments or {})}
        return list((await self._client.request("prompts/get", params))["messages"])

    # `Any`, so that these pass where an SDK wants its own TypedDicts.

    async def openai_tools(self, *, search: bool = False) -> list[Any]:
        """The `tools` of a chat completion. With `search`, those that find and call the rest."""
        return list(map(OpenAIFormat().definition, await self._toolbox.list_for_model(use_search=search)))

    async def anthropic_tools(self, *, search: bool = False) -> list[Any]:
        """The `tools` of a message. With `search`, those that find and call the rest."""
        return list(map(AnthropicFormat().definition, await self._toolbox.list_for_model(use_search=search)))

    async def run_openai(self, reply: object) -> Step:
        """Run the calls in a chat completion or its message: a dict, or the SDK's object."""
        return await ToolCallBatch(self._toolbox, OpenAIFormat(), reply).run()

    async def run_anthropic(self, reply: object) -> Step:
        """Run the calls in a message or its content: dicts, or the SDK's objects."""
        return await ToolCallBatch(self._toolbox, AnthropicFormat(), reply).run()


def create_host(client: GatewayClient) -> Host:
    """In place of a constructor, which would make `Client` a part of the API."""
    host = Host.__new__(Host)
    host._client, host._toolbox = client, Toolbox(client)
    return host
