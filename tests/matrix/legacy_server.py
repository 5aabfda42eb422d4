"""Every feature, on `mcp<2`, held to one revision. Arguments: revision, transport, port."""

import sys

import anyio
from mcp import types
from mcp.server import session
from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

revision, transport, port = sys.argv[1:]
types.LATEST_PROTOCOL_VERSION = revision
session.SUPPORTED_PROTOCOL_VERSIONS[:] = [revision]

server = FastMCP("legacy", instructions=f"Made for {revision}.", port=int(port), log_level="ERROR")
cancelled, subscribed = [], set()
HELLO = [types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Hello?"))]


class Name(BaseModel):
    name: str


@server.tool()
async def form(context: Context) -> str:
    return (await context.elicit("Name?", Name)).data.name


@server.tool()
async def link(context: Context) -> str:
    return (await context.elicit_url("Sign in", "https://example.com/in", "link-1")).action


@server.tool()
async def sample(context: Context) -> str:
    return (await context.session.create_message(HELLO, max_tokens=9)).content.text


@server.tool()
async def sample_with_tools(context: Context) -> str:
    tools = [types.Tool(name="look", inputSchema={"type": "object"})]
    answer = await context.session.create_message(HELLO, max_tokens=9, tools=tools)
    return answer.content_as_list[0].name


@server.tool()
async def roots(context: Context) -> str:
    return str((await context.session.list_roots()).roots[0].uri)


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
    await context.session.send_tool_list_changed()
    return "grown"


@server.tool()
async def touch(context: Context) -> str:
    for uri in subscribed:
        await context.session.send_resource_updated(uri)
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


@server._mcp_server.subscribe_resource()
async def subscribe(uri):
    subscribed.add(uri)


server.run(transport)
