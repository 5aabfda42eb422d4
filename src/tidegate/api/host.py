"""`Host`, the public interface to a gateway's tools, resources and prompts."""

from collections.abc import Iterable, Mapping
from typing import Any

from tidegate.api.batch import ToolCallBatch
from tidegate.api.client import ConversationClient, GatewayClient
from tidegate.api.errors import TidegateError
from tidegate.api.formats import AnthropicFormat, OpenAIFormat
from tidegate.api.results import IncompleteResult, Result, Step
from tidegate.api.toolbox import Toolbox
from tidegate.catalog.kinds import ListKind
from tidegate.core.builtin_names import SEARCH_TOOLS
from tidegate.core.conversation import MAX_ID_LENGTH, is_conversation_id


class Host:
    """Your program's connection to a gateway.

    Get one from `open_config` or `connect`, and use it inside that `async with` block. Definitions and contents are
    returned as MCP's own JSON. A request that fails raises `TidegateError`.
    """

    _client: GatewayClient
    _toolbox: Toolbox

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TidegateError("Get a Host from `async with tidegate.open_config()`, or `connect`.")

    def conversation(self, id: str | None = None, *, typed: str | Iterable[str] = ()) -> "Conversation":
        """Return a view of this host whose requests belong to one conversation, which has a taint of its own.

        Give the `id` of an earlier conversation to go on with it, or none to begin a new one. `typed` is as for
        `add_typed`. A gateway that you `connect` to ignores both, unless its `guard.hosts` lists you.
        """
        if id is not None and not is_conversation_id(id):
            raise TidegateError(f"A conversation's id is a string of 1 to {MAX_ID_LENGTH} printable characters.")
        conversation = create_conversation(self._toolbox.in_conversation(id))
        for text in typed if isinstance(typed, Iterable) and not isinstance(typed, str) else [typed]:
            conversation.add_typed(text)
        return conversation

    async def list_tools(self) -> list[dict[str, Any]]:
        """Return the definition of every tool that you may use."""
        return await self._client.list_definitions(ListKind.TOOLS)

    async def search(self, query: str, *, limit: int = 5) -> list[dict[str, Any]]:
        """Return the definitions of up to `limit` tools that match the query, the best match first.

        Search is not available at the endpoint of a single server or of a profile.
        """
        params = {"name": SEARCH_TOOLS, "arguments": {"query": query, "limit": limit}}
        found = await self._client.request("tools/call", params, use_search=True)
        if (result := Result(name=SEARCH_TOOLS, arguments={}, raw=found, seconds=0)).is_error:
            error = TidegateError(result.text)
            error.verdict = result.verdict
            raise error
        tools: list[dict[str, Any]] = result.data["tools"]
        return tools

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Call a tool and return its whole result, even if that exceeds the gateway's output cap.

        If the tool fails, or the gateway stops or holds the call, the result has `is_error` set. An unknown name, a
        protocol error or an unreachable gateway raises `TidegateError`. To cancel the call, cancel its task.
        """
        if not (isinstance(name, str) and isinstance(arguments, Mapping | None)):
            raise TidegateError("Give call a tool's name, and its arguments as a dict.")
        result = await self._client.call(name, dict(arguments or {}))
        if isinstance(result, IncompleteResult):
            raise TidegateError(result.problem)
        return result

    async def list_resources(self) -> list[dict[str, Any]]:
        """Return the definitions of the resources that have a fixed URI."""
        return await self._client.list_definitions(ListKind.RESOURCES)

    async def list_resource_templates(self) -> list[dict[str, Any]]:
        """Return the definitions of the resource templates, each of which has a `uriTemplate`."""
        return await self._client.list_definitions(ListKind.TEMPLATES)

    async def read_resource(self, uri: str) -> list[dict[str, Any]]:
        """Return a resource's contents. Each item has either `text` or a base64 `blob`."""
        return list((await self._client.request("resources/read", {"uri": uri}))["contents"])

    async def list_prompts(self) -> list[dict[str, Any]]:
        """Return the definitions of the prompts. A prompt that takes arguments lists them in `arguments`."""
        return await self._client.list_definitions(ListKind.PROMPTS)

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        """Fill in a prompt with the arguments, and return its messages."""
        if not isinstance(arguments, Mapping | None):
            raise TidegateError("Give get_prompt a prompt's name, and its arguments as a dict.")
        params = {"name": name, "arguments": dict(arguments or {})}
        return list((await self._client.request("prompts/get", params))["messages"])

    # These return `list[Any]`, so that type checkers accept them where an SDK expects its own TypedDicts.

    async def openai_tools(self, *, search: bool = False) -> list[Any]:
        """Return the `tools` parameter for OpenAI's Chat Completions API.

        With `search`, the model gets `search_tools` and `call_tools` instead of every tool.
        """
        return list(map(OpenAIFormat().definition, await self._toolbox.list_for_model(use_search=search)))

    async def anthropic_tools(self, *, search: bool = False) -> list[Any]:
        """Return the `tools` parameter for Anthropic's Messages API.

        With `search`, the model gets `search_tools` and `call_tools` instead of every tool.
        """
        return list(map(AnthropicFormat().definition, await self._toolbox.list_for_model(use_search=search)))

    async def run_openai(self, reply: object) -> Step:
        """Run the tool calls in a chat completion or its message, given as a dict or as the SDK's object.

        The calls are checked in order and run concurrently. Each gets an answer in `Step.messages`, even if it fails.
        """
        return await ToolCallBatch(self._toolbox, OpenAIFormat(), reply).run()

    async def run_anthropic(self, reply: object) -> Step:
        """Run the tool calls in an assistant message or its content, given as dicts or as the SDK's objects.

        The calls are checked in order and run concurrently. Each gets an answer in `Step.messages`, even if it fails.
        """
        return await ToolCallBatch(self._toolbox, AnthropicFormat(), reply).run()


class Conversation(Host):
    """One conversation of a `Host`, with all its methods. Get one from `Host.conversation`."""

    _client: ConversationClient

    @property
    def id(self) -> str:
        """The id with which to go on with this conversation later, or in another process."""
        return self._client.conversation_id

    def add_typed(self, text: str) -> None:
        """Vouch that the user typed this text, so that the destinations in it are trusted in this conversation.

        Never give it text that a model, a tool, a file or another person wrote.
        """
        if not isinstance(text, str):
            raise TidegateError("Give what the user typed as a string.")
        self._client.add_typed(text)


def create_conversation(toolbox: Toolbox) -> Conversation:
    assert isinstance(toolbox.client, ConversationClient)
    conversation = Conversation.__new__(Conversation)
    conversation._client, conversation._toolbox = toolbox.client, toolbox
    return conversation


def create_host(client: GatewayClient) -> Host:
    """Make a `Host`. A real constructor would make `GatewayClient` part of the public API."""
    host = Host.__new__(Host)
    host._client, host._toolbox = client, Toolbox(client)
    return host
