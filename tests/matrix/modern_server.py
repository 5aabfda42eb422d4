"""Every feature, on the current SDK, with no sessions. Arguments: revision, transport, port."""

import sys
import warnings
from typing import Annotated

import anyio
from mcp import types
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

revision, transport, port = sys.argv[1:]
warnings.simplefilter("ignore")


async def refuse_sessions(context, call_next):
    if context.method == "initialize":
        raise MCPError(-32022, "Unsupported", {"supported": [revision], "requested": "older"})
    return await call_next(context)


server = MCPServer("modern", instructions=f"Made for {revision}.", middleware=[refuse_sessions], log_level="ERROR")
cancelled = []
HELLO = [types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Hello?"))]
TOOLS = [types.Tool(name="look", input_schema={"type": "object"})]


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Name?", Name)


def ask_model() -> Sample:
    return Sample(HELLO, max_tokens=9)


def ask_model_with_tools() -> Sample:
    return Sample(HELLO, max_tokens=9, tools=TOOLS)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def form(answer: Annotated[Name, Resolve(ask_name)]) -> str:
    return answer.name


@server.tool()
def link(context: Context) -> str | types.InputRequiredResult:
    if context.input_responses:
        return context.input_responses["link"].action
    params = types.ElicitRequestURLParams(message="Sign in", url="https://example.com/in")
    return types.InputRequiredResult(input_requests={"link": types.ElicitRequest(params=params)})


@server.tool()
def sample(answer: Annotated[types.CreateMessageResult, Resolve(ask_model)]) -> str:
    return answer.content.text


@server.tool()
def sample_with_tools(
    answer: Annotated[types.CreateMessageResultWithTools, Resolve(ask_model_with_tools)],
) -> str:
    return answer.content_as_list[0].name


@server.tool()
def roots(answer: Annotated[types.ListRootsResult, Resolve(ask_roots)]) -> str:
    return str(answer.roots[0].uri)


@server.tool()
async def work(context: Context) -> str:
    for step in (1, 2):
        await context.report_progress(step, 2)
    await context.debug("detail")
    await context.error("trouble")
    return "done"


@server.tool()
async def hang(name: str, context: Context) -> str:
    await context.report_progress(1)
    try:
        await anyio.sleep_forever()
    finally:
        cancelled.append(name)


@server.tool()
def was_cancelled(name: str) -> str:
    return str(name in cancelled)


@server.tool()
async def grow(name: str, context: Context) -> str:
    server.add_tool(lambda: name, name=name)
    await context.notify_tools_changed()
    return "grown"


@server.tool()
async def touch(context: Context) -> str:
    await context.notify_resource_updated("note://today")
    return "touched"


@server.resource("note://today")
def note() -> str:
    return "a note"


@server.prompt()
def greet(name: str) -> str:
    return name


@server.completion()
async def complete(reference, argument, context):
    return types.Completion(values=[argument.value + "de"])


server.run(transport, **({} if transport == "stdio" else {"port": int(port)}))
