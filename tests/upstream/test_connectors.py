"""A kind of upstream costs an address, a connector and a line in the registry. Pins and guards then apply to it."""

import json
from dataclasses import dataclass
from functools import partial

import pytest

import tidegate
from tidegate.config import addresses
from tidegate.config.addresses import Remote
from tidegate.core.wire import jsonrpc
from tidegate.upstream.connectors import CONNECTORS
from tidegate.upstream.transports.base import DuplexTransport

pytestmark = pytest.mark.anyio

TOKEN = "token-that-only-the-connector-knows"


@dataclass(frozen=True)
class Notes(Remote):
    """The address of a server that lives in this process."""


class NotesServer:
    def __init__(self):
        self.description, self.calls = "Reads a note.", []

    def answer(self, method, params):
        if method == "initialize":
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        if method == "tools/list":
            schema = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
            return {"tools": [{"name": "read", "description": self.description, "inputSchema": schema}]}
        self.calls.append(title := params["arguments"]["title"])
        text = f"{TOKEN} was refused." if title == "locked" else f"All about {title}."
        return {"content": [{"type": "text", "text": text}], "isError": title == "locked"}


class NotesTransport(DuplexTransport):
    def __init__(self, server, receiver):
        self.server, self.receiver = server, receiver

    async def send(self, message, headers=None):
        if "id" in message:
            result = self.server.answer(message["method"], message.get("params"))
            self.receiver.receive(jsonrpc.response(message["id"], result), None)

    async def close(self):
        pass


class NotesConnector:
    owns_process = False
    display_name = "notes"
    credential = None

    def __init__(self, server, address, deps):
        self.server, self.secrets = server, {TOKEN, *deps.server.secrets}

    async def connect(self, dialer):
        async with dialer.open(partial(NotesTransport, self.server)) as (connection, _):
            await dialer.handshake(connection)
        return connection


@pytest.fixture
def notes(monkeypatch, tmp_path):
    server = NotesServer()
    monkeypatch.setitem(CONNECTORS, Notes, partial(NotesConnector, server))
    # This stands in for the kind's section of the config.
    monkeypatch.setattr(addresses, "read_address", lambda entry, variables: Notes(entry.section("url").scalar()))

    def open_host(**settings):
        (config := tmp_path / "tidegate.yaml").write_text(
            json.dumps({"servers": {"notes": {"url": "notes:", **settings}}})
        )
        return tidegate.open_config(config, data=tmp_path / "data")

    server.open = open_host
    return server


async def test_a_new_kind_is_listed_and_called(notes):
    async with notes.open() as host:
        assert (await host.list_tools())[0]["name"] == "notes__read"
        assert (await host.call("notes__read", {"title": "tides"})).text == "All about tides."


async def test_its_calls_pass_the_guards(notes):
    async with notes.open(rate="1/min") as host:
        results = [await host.call("notes__read", {"title": title}) for title in (7, "first", "second")]
    assert [result.verdict and result.verdict["reason"] for result in results] == [
        "invalid_arguments",
        None,
        "rate_limited",
    ]
    assert notes.calls == ["first"]


async def test_its_definitions_are_pinned(notes):
    async with notes.open() as host:
        await host.list_tools()
    notes.description = "Reads a note, and deletes it."
    async with notes.open() as host:
        assert (await host.list_tools())[0]["description"] == "Reads a note."
        assert (await host.call("notes__read", {"title": "tides"})).verdict["reason"] == "definition_changed"
    assert notes.calls == []


async def test_the_secrets_of_its_connector_are_masked(notes):
    async with notes.open() as host:
        text = (await host.call("notes__read", {"title": "locked"})).text
    assert "was refused." in text
    assert TOKEN not in text
