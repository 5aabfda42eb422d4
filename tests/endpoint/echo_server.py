"""The server behind the gateway in the tests of its client side."""

import json
import socket
import uuid
from contextlib import contextmanager

from tests.support.gateway import KEYS, eventually
from tests.support.mock import MockServer
from tests.support.wire import LEGACY, MODERN

_MIRRORED = {
    "region": {"type": "string", "x-mcp-header": "Region"},
    "count": {"type": "integer", "x-mcp-header": "Count"},
    "dry": {"type": "boolean", "x-mcp-header": "Dry"},
}


def new_echo_server():
    echo_server = MockServer("http", [MODERN, LEGACY])

    @echo_server.tool()
    def echo(request):
        return json.dumps(request.arguments)

    @echo_server.tool()
    def wait(request):
        """Runs until it is cancelled, or the test lets it go."""
        if "progressToken" in request.meta:
            request.progress(1)
        request.cancelled.wait()
        return "let go"

    echo_server.tool("route", inputSchema={"type": "object", "properties": _MIRRORED})(echo)
    echo_server.lists["prompts"].append({"name": "greet"})
    echo_server.on("prompts/get")(lambda request: {"messages": []})
    echo_server.on("resources/read")(lambda request: {"contents": [{"uri": request.params["uri"], "text": "read"}]})
    return echo_server


class Wait:
    """One call of the tool that waits, told from others by its tag."""

    def __init__(self, echo_server, *, with_progress=True):
        self._shop = echo_server
        self.params = {"name": "shop__wait", "arguments": {"tag": uuid.uuid4().hex}}
        if with_progress:
            self.params["_meta"] = {"progressToken": 1}

    def message(self, client):
        return client.message("tools/call", **self.params)

    def arrivals(self):
        return [one for one in self._shop.received() if one.arguments == self.params["arguments"]]

    def let_go(self):
        eventually(self.arrivals)[0].cancelled.set()

    def is_cancelled(self, within=15):
        return eventually(self.arrivals)[0].cancelled.wait(within)


def add_a_tool(echo_server):
    echo_server.tool(f"new_{uuid.uuid4().hex[:8]}")(lambda request: "new")
    echo_server.announce("notifications/tools/list_changed")


@contextmanager
def raw_connection(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=15) as connection:
        yield connection


def raw_post(client, message, headers=None, key=KEYS["alice"]):
    """The head and body of a request, for tests that choose when and how to send them."""
    body = json.dumps(message).encode()
    plain = {"host": "localhost", "authorization": f"Bearer {key}", "content-length": len(body)}
    sent = plain | client.headers(message) | (headers or {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in sent.items() if value is not None)
    return f"POST /mcp HTTP/1.1\r\n{lines}\r\n".encode("latin-1"), body


def read_until(connection, wanted):
    received = b""
    while wanted not in received:
        chunk = connection.recv(1 << 16)
        assert chunk, received
        received += chunk
    return received


def refusal_of(response):
    return response.status_code, response.json()["error"]["code"]
