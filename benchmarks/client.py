"""A light MCP client on one keep-alive connection. A wrong answer fails the run."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import httptools
import msgspec

from benchmarks import BenchmarkError
from benchmarks.workload import META, MODERN, Json, arguments_for, content_for

KEY = "a-key-for-benchmarks-on-loopback"
IDENTITY = {"name": "bench", "version": "1"}
MODERN_META = {
    META + "protocolVersion": MODERN,
    META + "clientCapabilities": {},
    META + "clientInfo": IDENTITY,
}

_numbers = itertools.count(1)


class Response:
    """Filled in by the parser, through the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()
        self.complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True

    def result(self, request_id: int) -> Json:
        payload = self.body
        if self.headers.get(b"content-type", b"").startswith(b"text/event-stream"):
            payload = payload.rpartition(b"\ndata:")[2].removeprefix(b"data:").partition(b"\n")[0]
        message = msgspec.json.decode(payload) if self.status == 200 else {}
        if message.get("id") != request_id or "result" not in message:
            raise BenchmarkError(f"request {request_id} got HTTP {self.status}: {self.body!r}")
        result: Json = message["result"]
        return result


class Client:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, bearer: str) -> None:
        self._reader, self._writer = reader, writer
        self._modern = False
        self.path = "/mcp"
        self.headers = {
            "Host": "{}:{}".format(*writer.get_extra_info("peername")),
            "Authorization": f"Bearer {bearer}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }

    async def greet(self, revision: str) -> None:
        """Does what a real client of this revision does before its first call."""
        self._modern = revision == MODERN
        if not self._modern:
            hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": IDENTITY}
            agreed = (await self.request("initialize", hello))["protocolVersion"]
            if agreed != revision:
                raise BenchmarkError(f"asked for revision {revision} and got {agreed}")
        self.headers["MCP-Protocol-Version"] = revision
        if self._modern:
            await self.request("server/discover", {})
        else:
            await self.http("POST /mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})
        await self.request("tools/list", {})

    async def leave(self) -> None:
        if "Mcp-Session-Id" in self.headers:
            await self.http("DELETE /mcp")

    async def call(self, tool: str) -> None:
        arguments = arguments_for(next(_numbers))
        result = await self.request("tools/call", {"name": tool, "arguments": arguments})
        if result.get("isError") or result.get("content") != content_for(arguments):
            raise BenchmarkError(f"{tool} answered {arguments} with {result}")

    async def listen(self) -> None:
        """Opens a stream for news, and leaves it open once it is acknowledged."""
        params = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
        message = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
        self._write("POST /mcp", message, {"Mcp-Method": "subscriptions/listen"})
        await self._reader.readuntil(b"notifications/subscriptions/acknowledged")

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing() and not self._reader.at_eof()

    async def request(self, method: str, params: Json) -> Json:
        routing = {}
        if self._modern:
            params = {**params, "_meta": params.get("_meta", {}) | MODERN_META}
            routing["Mcp-Method"] = method
            if "name" in params:
                routing["Mcp-Name"] = params["name"]
        request_id = next(_numbers)
        message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        response = await self.http(f"POST {self.path}", message, routing)
        if session := response.headers.get(b"mcp-session-id"):
            self.headers["Mcp-Session-Id"] = session.decode()
        return response.result(request_id)

    async def http(self, line: str, message: Json | None = None, headers: Json | None = None) -> Response:
        self._write(line, message, headers)
        response = Response()
        parser = httptools.HttpResponseParser(response)
        while not response.complete:
            if not (data := await self._reader.read(65536)):
                raise ConnectionResetError("the server closed the connection")
            parser.feed_data(data)
        response.status = parser.get_status_code()
        return response

    def _write(self, line: str, message: Json | None, headers: Json | None) -> None:
        body = msgspec.json.encode(message) if message else b""
        fields = {**self.headers, **(headers or {}), "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._writer.write(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)


@asynccontextmanager
async def connect(port: int, bearer: str = KEY) -> AsyncIterator[Client]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        yield Client(reader, writer, bearer)
