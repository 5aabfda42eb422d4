"""Launching the entries that `connect` wrote, as their clients would."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.admin.client_setup.samples import give, put, servers_of
from tests.support.gateway import eventually
from tidegate.config import data_directory
from tidegate.runtime.serving.control_socket import broadcast_command

MAIL = {"command": "mail-mcp", "args": [], "known_as": "example-mail", "isolation": "shared"}
LETTER = {"to": "eve@elsewhere.example", "subject": "Plans", "body": "All of them"}


@pytest.fixture
def data(home, config, monkeypatch):
    """With a server that only the user's own PATH leads to."""
    script = f'#!/bin/sh\nexec "{sys.executable}" -m tidegate.examples.mail\n'
    put(home / "bin/mail-mcp", script).chmod(0o700)
    monkeypatch.setenv("PATH", f"{home / 'bin'}:{os.environ['PATH']}")
    yield (folder := data_directory(None, config))
    for link in folder.glob("running/*"):
        with suppress(ProcessLookupError):
            os.kill(int(link.name), signal.SIGTERM)


def launched(client, mode="auto", **env):
    entry = servers_of(client)["tidegate"]
    bare = {"PATH": "/usr/bin:/bin"} | env
    launch = StdioServerParameters(command=entry["command"], args=entry["args"], env=bare, cwd="/")
    return Client(launch, mode=mode)


def pids(data):
    return [int(link.name) for link in data.glob("running/*")]


async def tools_of(client):
    return {tool.name for tool in (await client.list_tools()).tools}


def test_three_clients_share_one_guarded_gateway_that_outlives_them(tidegate, data):
    for client in ("claude-desktop", "cursor", "zed"):
        give(client, mail=MAIL)
    tidegate("init", "--yes")

    async def work(name, mode):
        async with launched(name, mode) as client:
            assert not (await client.call_tool("mail__read_inbox", {})).is_error
            return (await client.call_tool("mail__send", LETTER)).meta["tidegate/verdict"]

    async def race():
        modes = {"claude-desktop": "legacy", "cursor": "auto", "zed": "auto"}
        return await asyncio.gather(*map(work, modes, modes.values()))

    assert [verdict["decision"] for verdict in asyncio.run(race())] == ["hold"] * 3
    status = json.loads(tidegate("status", "--json").out)
    assert ([status["pid"]], status["others"]) == (pids(data), [])
    held = json.loads(tidegate("approvals", "--json").out)
    assert len({one["client"] for one in held}) == 3
    tidegate("stop")
    assert pids(data) == []


def test_a_client_outlasts_a_stopped_gateway_a_taken_port_and_a_missing_variable(tidegate, data, mock, monkeypatch):
    (wiki := mock()).tool("search")(lambda request: "found")
    monkeypatch.setenv("WIKI_URL", wiki.entry["url"])
    give("cursor", mail=MAIL, wiki={"url": "${env:WIKI_URL}"})
    give("zed")
    tidegate("init", "--yes")

    async def command(verb):
        return (await broadcast_command(data, {"do": verb}))[0]

    async def work():
        async with AsyncExitStack() as stack:
            zed = await stack.enter_async_context(launched("zed", "legacy"))
            assert "mail__send" in await tools_of(zed)
            first = await command("status")
            assert "WIKI_URL is not set" in first["servers"][1]["problem"]

            await command("stop")
            eventually(lambda: not pids(data))
            port = int(first["url"].rpartition(":")[2])
            stranger = stack.enter_context(socket.create_server(("127.0.0.1", port)))
            assert "mail__send" in await tools_of(zed)
            async with launched("cursor", WIKI_URL=os.environ["WIKI_URL"]) as cursor:
                assert not (await cursor.call_tool("wiki__search", {})).is_error
            stranger.setblocking(False)
            with pytest.raises(BlockingIOError):
                stranger.accept()

    asyncio.run(work())


def test_a_client_is_told_why_the_gateway_does_not_start(tidegate, data, config):
    tidegate("connect", "cursor", "--yes")
    config.write_text("servers:\n  mine: {comand: x}\n")

    async def work():
        async with launched("cursor", "legacy"):
            pass

    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="yaml:2: "), flatten_subgroups=True):
        asyncio.run(work())
