"""What `doctor` learns of the clients."""

import sys

import pytest

from tests.admin.client_setup.samples import PATHS, give, put, servers_of
from tidegate.admin.client_setup.checks import check_client_setup
from tidegate.config import data_directory

SERVER = {"command": "notes-mcp"}


@pytest.fixture
def findings(tidegate, config):
    give("cursor", notes=SERVER)
    tidegate("init", "--yes")
    return lambda: [(one.subject, one.code) for one in check_client_setup(config, data_directory(None, config))]


def test_a_connected_client_is_in_order_and_the_others_are_named(findings, home):
    give("windsurf", notes=SERVER)
    put(home / PATHS["zed"], "{")
    assert findings() == [("windsurf", "client_not_connected"), ("zed", "client_file_unreadable")]


def test_connecting_again_mends_each_fault(findings, tidegate, home):
    entry = servers_of("cursor")["tidegate"]
    faults = {
        "client_key_revoked": lambda: tidegate("keys", "revoke", "cursor"),
        "client_entry_missing": lambda: give("cursor"),
        "client_entry_broken": lambda: give("cursor", tidegate=entry | {"command": "/gone/python"}),
        "client_entry_stale": lambda: give(
            "cursor", tidegate={"command": sys.executable, "args": [*entry["args"][:-1], "/old"]}
        ),
        "server_reached_directly": lambda: give("cursor", tidegate=entry, new={"command": "new"}),
    }
    for code, cause in faults.items():
        cause()
        assert findings() == [("cursor", code)]
        tidegate("connect", "cursor", "--yes")
        assert findings() == []
