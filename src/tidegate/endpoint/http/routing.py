"""The route table: the one form in which every HTTP path is declared.

The top table is in `app.py`, whose `HttpApp.handle` dispatches all requests. It mounts the tables
in `auth/oauth/routes.py`, `auth/scim/routes.py` and `admin/console/routes.py`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from tidegate.core.net.request import HttpRequest

ANY = "*"
"""Matches every method, or every path."""

HandlerT = TypeVar("HandlerT")
Handler = Callable[[HttpRequest], Awaitable[None]]
"""A handler that needs nothing from its gate, and sends its own response."""


class Route:
    """One line of a table: methods, path, who may call it, and handler.

    `methods` are separated by spaces. A `path` that ends in `*` matches whatever begins with the
    rest of it, and one that ends in `[/*]` matches itself and the paths below it.

    The `gate` decides who may call. It checks the credential, calls the handler with what it has
    found, and turns an error into the kind of response that its callers can read.
    """

    def __init__(
        self, methods: str, path: str, gate: Callable[[HttpRequest, HandlerT], Awaitable[None]], handler: HandlerT
    ) -> None:
        self.methods, self.path = methods.split(), path
        self.gate: Callable[[HttpRequest, Any], Awaitable[None]] = gate
        self.handler: object = handler

    def matches(self, method: str, path: str) -> bool:
        if method not in self.methods and ANY not in self.methods:
            return False
        if self.path.endswith("[/*]"):
            return f"{path}/".startswith(self.path.removesuffix("[/*]") + "/")
        return path.startswith(self.path[:-1]) if self.path.endswith("*") else path == self.path


class Mount(NamedTuple):
    """Hands the paths with these prefixes to another table, which is not loaded until one is requested."""

    prefixes: tuple[str, ...]
    load: Callable[[], "RouteTable"]


class RouteTable(dict[tuple[str, str], Route]):
    """`table[method, path]` is the first route that matches. The last line must match everything."""

    def __init__(self, *lines: Route | Mount) -> None:
        self._lines = lines

    def __missing__(self, key: tuple[str, str]) -> Route:
        method, path = key
        for line in self._lines:
            if isinstance(line, Mount):
                if path.startswith(line.prefixes):
                    return line.load()[key]
            elif line.matches(method, path):
                # The next MCP call then costs one dict lookup. Only exact paths are kept, so that
                # clients cannot make the dict grow.
                if method == "POST" and path == line.path:
                    self[key] = line
                return line
        raise KeyError(key)


async def anyone(request: HttpRequest, handler: Handler) -> None:
    """The gate that needs no credential, and lets any web page in."""
    await handler(request)
