"""A server as people wrote them on `mcp<2`. Its arguments are a transport and a port."""

import sys

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("old", port=int(sys.argv[2]), log_level="ERROR")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


@server.resource("note://{name}")
def note(name: str) -> str:
    return f"a note about {name}"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


server.run(sys.argv[1])
