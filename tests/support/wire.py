"""A client that shows the wire, for what the SDKs hide or will not do.

Every message that it receives is checked against the schema of its revision.
"""

import base64
import itertools
import json
from contextlib import contextmanager

from tests.support.schemas import check_message

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
REVISIONS = (MODERN, LEGACY, "2025-06-18", "2025-03-26", "2024-11-05")
ERAS = (MODERN, LEGACY)

_META = "io.modelcontextprotocol/"


def text_of(result):
    return "".join(block["text"] for block in result["content"] if block["type"] == "text")


def verdict_of(result):
    assert result["isError"] is True
    return result["_meta"]["tidegate/verdict"]


class WireClient:
    def __init__(self, gateway, revision=MODERN, *, user="alice", path="/mcp", capabilities=None, name=None):
        """`name` is what it calls itself."""
        self.info = {"name": name or "wire", "version": "1"}
        self.http = gateway.http(user)
        self.path = path
        self.revision = revision
        self.capabilities = capabilities or {}
        self.session = None
        self.heard = []
        """The notifications that came with the last request's answer."""
        self._ids = itertools.count(101)
        if revision != MODERN:
            self.greeting = self.initialize()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.http.close()

    def initialize(self):
        greeting = self.result(
            "initialize",
            protocolVersion=self.revision,
            capabilities=self.capabilities,
            clientInfo=self.info,
        )
        self.notify("notifications/initialized")
        return greeting

    def message(self, method, **params):
        if self.revision == MODERN:
            envelope = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities}
            envelope["clientInfo"] = self.info
            meta = {_META + key: value for key, value in envelope.items()}
            params["_meta"] = meta | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def headers(self, message=None):
        headers = {
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": self.revision,
        }
        if self.session:
            headers["mcp-session-id"] = self.session
        if self.revision == MODERN and isinstance(message, dict) and "method" in message:
            headers["mcp-method"] = message["method"]
            params = message.get("params") or {}
            name = params.get("name", params.get("uri", params.get("taskId")))
            if isinstance(name, str):
                headers["mcp-name"] = _header_value(name)
        return headers

    def post(self, message, headers=None):
        """The HTTP response. A header given as None is left out."""
        sent = self.headers(message) | (headers or {})
        body = message if isinstance(message, bytes) else json.dumps(message)
        sent = {name: value for name, value in sent.items() if value is not None}
        return self.http.post(self.path, content=body, headers=sent)

    @contextmanager
    def stream(self, message=None, headers=None):
        """The messages that answer a request as they come; with none, the session's own."""
        verb, body = ("POST", json.dumps(message)) if message else ("GET", None)
        sent = self.headers(message) | (headers or {})
        with self.http.stream(verb, self.path, content=body, headers=sent) as response:
            self.session = response.headers.get("mcp-session-id", self.session)
            self.response = response
            yield self._messages(response, message and message["method"])

    def request(self, method, headers=None, **params):
        """The response message."""
        message = self.message(method, **params)
        with self.stream(message, headers) as messages:
            *self.heard, response = messages
        assert response.get("id") == message["id"], response
        return response

    def result(self, method, **params):
        response = self.request(method, **params)
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        response = self.request(method, **params)
        assert "error" in response, response
        return response["error"]

    def call(self, name, arguments=None, **params):
        return self.result("tools/call", name=name, arguments=arguments or {}, **params)

    def tools(self):
        """The servers' tools, without the gateway's own."""
        listed = self.result("tools/list")["tools"]
        return {tool["name"]: tool for tool in listed if not tool["name"].startswith("tidegate__")}

    def notify(self, method, **params):
        response = self.post({"jsonrpc": "2.0", "method": method, "params": params})
        assert response.status_code == 202, response.text

    def _messages(self, response, method):
        if response.headers.get("content-type") == "text/event-stream":
            texts = (line[5:] for line in _lines(response) if line.startswith(b"data:"))
        else:
            texts = [response.read()]
        for message in map(json.loads, texts):
            check_message(message, self.revision, method)
            yield message


def _lines(response):
    # `iter_lines` also cuts at the line separators of Unicode, which SSE does not.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _header_value(text):
    if text.isascii() and text.isprintable() and text == text.strip():
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
