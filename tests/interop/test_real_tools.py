"""Thousands of tools as public servers list them, faults included."""

import json

import pytest

from tests.support.gateway import Gateway
from tests.support.mock import MockServer
from tests.support.paths import shared_data
from tests.support.typescript import SDKS, drive
from tests.support.wire import REVISIONS, WireClient


@pytest.fixture(scope="module")
def tools():
    servers = json.loads(shared_data("real-tools.json").read_text())
    return [
        tool | {"name": f"{server['server']}.{position}.{tool['name']}"}
        for server in servers
        for position, tool in enumerate(server["tools"])
    ]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, tools):
    with MockServer() as mock:
        mock.lists["tools"] = tools
        with Gateway(tmp_path_factory.mktemp("tools"), {"all": mock.entry}) as gateway:
            gateway.await_log(f"{len(tools):,} tools|{len(tools)} tools", within=60)
            yield gateway


@pytest.mark.parametrize("sdk", SDKS)
def test_the_typescript_sdks_accept_every_tool(gateway, tools, sdk):
    (listed,) = drive(gateway, sdk, [["listTools", {}]])
    assert len({tool["name"] for tool in listed["tools"]} - {"tidegate__read_more"}) == len(tools)


@pytest.mark.parametrize("revision", REVISIONS)
def test_the_list_is_valid_in_each_revision(gateway, tools, revision):
    with WireClient(gateway, revision) as client:
        assert len(client.tools()) == len(tools)
