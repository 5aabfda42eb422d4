"""A server on either Python SDK, whose tools say what they were given."""

from datetime import datetime
from enum import IntEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

try:
    from mcp.server.mcpserver import MCPServer as Server
except ImportError:
    from mcp.server.fastmcp import FastMCP as Server

server = Server("typed")


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: str
    puppies: list["Dog"] = []
    is_good: bool = True


@server.tool()
def take(
    count: int = 0,
    ratio: float = 0.0,
    flag: bool = False,
    maybe: int | None = None,
    text: str = "",
    either: int | str = 0,
    choice: int | Literal["all"] = 0,
    level: Level = Level.LOW,
    numbers: list[int] | None = None,
    distinct: set[int] | None = None,
    pair: tuple[int, bool] | None = None,
    table: dict[str, float] | None = None,
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None,
    when: datetime | None = None,
    word: Annotated[str, Field(pattern=r"^\w+$")] = "a",
    digits: Annotated[str, Field(pattern=r"^\d+$")] = "1",
    lower: Annotated[str, Field(pattern="^[a-z]+$")] = "a",
    short: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2)] = "",
    long: Annotated[str, Field(min_length=2)] = "aa",
    step: Annotated[float, Field(multiple_of=0.1)] = 0.0,
    small: Annotated[int, Field(le=10)] = 0,
) -> str:
    return repr(locals())


server.run()
