"""After an import, each app's windows are offered the servers that the app gave them, and not their namesakes."""

# ruff: noqa: F401, F811 (fixtures of test_windows)

import os

import pytest

from tests.admin.client_setup.samples import PATHS, give, put
from tests.admin.client_setup.test_windows import app, data, db, lib, window

TRUSTING = {"security": {"folderTrust": {"enabled": False}}}


def prefixes(opened):
    return {name.partition("__")[0] for name in opened.tools()}


def test_a_tool_that_one_app_hid_stays_hidden_there_alone(tidegate, window, db, app):
    give("cursor", db=db.entry())
    give("windsurf", db=db.entry() | {"disabledTools": ["truncate"]})
    tidegate("init", "--yes")
    offered = {client: window(app, client=client).tools() for client in ("cursor", "windsurf")}
    assert [name for name in offered["cursor"] if "truncate" in name] == ["db__truncate"]
    assert offered["windsurf"] and not [name for name in offered["windsurf"] if "truncate" in name]


def test_each_app_keeps_its_own_server_of_a_shared_name(tidegate, window, db, app):
    give("cursor", db=db.entry("work"))
    give("windsurf", db=db.entry("home"))
    tidegate("init", "--yes")
    assert prefixes(window(app, client="cursor")) == {"db"}
    assert prefixes(window(app, client="windsurf")) == {"db-windsurf"}


def test_a_server_that_is_off_in_one_app_does_not_reach_it_through_another(tidegate, window, db, app, home):
    give("cursor", db=db.entry())
    give("gemini", db=db.entry())
    put(home / ".gemini/mcp-server-enablement.json", {"db": {"enabled": False}})
    tidegate("init", "--yes")
    assert [prefixes(window(app, client=client)) for client in ("cursor", "gemini")] == [{"db"}, set()]


@pytest.mark.parametrize("client", ["opencode", "gemini", "claude-code", "kiro"])
def test_a_project_that_switches_a_user_wide_server_off_is_not_offered_it(tidegate, window, db, app, lib, home, client):
    entry = db.entry()
    if client == "opencode":
        give(client, db={"type": "local", "command": [entry["command"], *entry["args"]]})
        put(lib / "opencode.json", {"mcp": {"db": {"enabled": False}}})
    elif client == "gemini":
        put(home / PATHS[client], TRUSTING | {"mcpServers": {"db": entry}})
        put(lib / ".gemini/settings.json", {"mcp": {"excluded": ["db"]}})
    elif client == "kiro":
        give(client, db=entry)
        put(lib / ".kiro/settings/mcp.json", {"mcpServers": {"db": entry | {"disabled": True}}})
    else:
        put(home / PATHS[client], {"mcpServers": {"db": entry}, "projects": {str(lib): {"disabledMcpServers": ["db"]}}})
    for folder in (app, lib):
        os.chdir(folder)
        tidegate("init", "--yes")
    assert [prefixes(window(folder, client=client)) for folder in (app, lib)] == [{"db"}, set()]


def test_one_apps_project_server_does_not_replace_anothers_user_wide_one(tidegate, window, db, app):
    give("windsurf", db=db.entry("everywhere"))
    give("cursor")
    put(app / ".cursor/mcp.json", {"mcpServers": {"db": db.entry("of-app")}})
    os.chdir(app)
    tidegate("init", "--yes")
    seen = [window(app, client=client).details()["args"] for client in ("cursor", "windsurf")]
    assert seen == [["of-app"], ["everywhere"]]
