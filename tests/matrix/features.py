"""Each row of the manual's compatibility table, as the Python SDK's client would use it."""

import uuid
from contextlib import asynccontextmanager

import anyio
from mcp import types

from tests.support.wire import MODERN

FEATURES = {}


def feature(row):
    return lambda check: FEATURES.setdefault(row, check)


class User:
    """An app with a person and a model in it."""

    def __init__(self):
        self.client = None
        self.logs, self.news = [], []
        self.callbacks = {
            "sampling_callback": self._sample,
            "sampling_capabilities": types.SamplingCapability(tools=types.SamplingToolsCapability()),
            "elicitation_callback": self._elicit,
            "list_roots_callback": self._roots,
            "logging_callback": self._log,
            "message_handler": self._hear,
            "log_level": "warning",
        }

    @property
    def is_modern(self):
        return self.client.protocol_version == MODERN

    async def said(self, server, tool, arguments=None, **options):
        result = await self.client.call_tool(f"{server}__{tool}", arguments, **options)
        assert not result.is_error, result
        return result.content[0].text

    @asynccontextmanager
    async def hearing(self, method, **wanted):
        """Ends once the news has come."""
        if self.is_modern:
            async with self.client.listen(**wanted) as news:
                yield
                await anext(news)
            return
        for uri in wanted.get("resource_subscriptions", ()):
            await self.client.subscribe_resource(uri)
        self.news.clear()
        yield
        await until(lambda: method in self.news)

    async def _sample(self, context, params):
        if not params.tools:
            text = types.TextContent(type="text", text="Hello.")
            return types.CreateMessageResult(role="assistant", content=text, model="m")
        use = types.ToolUseContent(type="tool_use", id="1", name=params.tools[0].name, input={})
        return types.CreateMessageResultWithTools(role="assistant", content=[use], model="m")

    async def _elicit(self, context, params):
        content = None if params.mode == "url" else {"name": "typed in"}
        return types.ElicitResult(action="accept", content=content)

    async def _roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    async def _log(self, params):
        self.logs.append(params.data)

    async def _hear(self, message):
        self.news.append(getattr(message, "method", None))


async def until(condition):
    while not condition():
        await anyio.sleep(0.01)


@feature("Tools, prompts, resources")
async def basics(user, server):
    assert f"{server}__work" in [tool.name for tool in (await user.client.list_tools()).tools]
    prompt = await user.client.get_prompt(f"{server}__greet", {"name": "crew"})
    assert prompt.messages[0].content.text == "crew"
    note = await user.client.read_resource(f"tidegate://{server}/note://today")
    assert note.contents[0].text == "a note"


@feature("Instructions")
async def instructions(user, server):
    assert f"`{server}__`)\n\nMade for {server[:10]}." in user.client.instructions


@feature("Completions")
async def completions(user, server):
    reference = types.PromptReference(type="ref/prompt", name=f"{server}__greet")
    completed = await user.client.complete(reference, {"name": "name", "value": "ti"})
    assert completed.completion.values == ["tide"]


@feature("Progress")
async def progress(user, server):
    steps = []

    async def note(progress, total, message):
        steps.append(progress)

    await user.said(server, "work", progress_callback=note)
    await until(lambda: steps == [1, 2])


@feature("Cancellation")
async def cancellation(user, server):
    arguments = {"name": uuid.uuid4().hex}
    with anyio.CancelScope() as scope:

        async def give_up(*progress):
            scope.cancel()

        await user.said(server, "hang", arguments, progress_callback=give_up)
    while await user.said(server, "was_cancelled", arguments) != "True":
        await anyio.sleep(0.01)


@feature("Logging")
async def logging(user, server):
    if not user.is_modern:
        await user.client.set_logging_level("warning")
    user.logs.clear()
    await user.said(server, "work")
    await until(lambda: user.logs)
    assert user.logs == ["trouble"]


@feature("List changes")
async def list_changes(user, server):
    name = uuid.uuid4().hex[:8]
    async with user.hearing("notifications/tools/list_changed", tools_list_changed=True):
        await user.said(server, "grow", {"name": name})
    assert await user.said(server, name) == name


@feature("Resource subscriptions")
async def subscriptions(user, server):
    uris = [f"tidegate://{server}/note://today"]
    async with user.hearing("notifications/resources/updated", resource_subscriptions=uris):
        await user.said(server, "touch")


@feature("Roots")
async def roots(user, server):
    assert await user.said(server, "roots") == "file:///project"


@feature("Sampling")
async def sampling(user, server):
    assert await user.said(server, "sample") == "Hello."


@feature("Sampling with tools")
async def sampling_with_tools(user, server):
    assert await user.said(server, "sample_with_tools") == "look"


@feature("Form elicitation")
async def forms(user, server):
    assert await user.said(server, "form") == "typed in"


@feature("URL elicitation")
async def links(user, server):
    assert await user.said(server, "link") == "accept"


@feature("A tool that requires a task")
async def tasks(user, server):
    # No SDK has the server's side of the extension, so these are mocks.
    assert await user.said(f"{server}-tasks", "slow") == "done"
