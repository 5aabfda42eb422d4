"""The summary names every server that an app still reaches directly, wherever the app gets it from."""

import re

from tests.admin.client_setup.samples import PATHS, give, put, settings_in

DB = {"command": "db"}


def unguarded(told):
    return re.findall(r"Not guarded: (\S+),", told)


def test_the_servers_of_other_projects_are_named(tidegate, home, monkeypatch):
    shop = put(home / "shop/.mcp.json", {"mcpServers": {"orders": DB, "refused": DB}}).parent
    state = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["orders"]}
    put(home / PATHS["claude-code"], {"mcpServers": {"mail": {"command": "mail"}}, "projects": {str(shop): state}})
    told = tidegate("init", "--yes").err
    assert unguarded(told) == ["orders"]
    assert "Connected Claude Code, but 1 server is not guarded" in told
    monkeypatch.chdir(shop)
    told = tidegate("init", "--yes").err
    assert unguarded(told) == []
    assert f"Guarded: mail, orders (in {shop})\n" in told


def test_an_entry_stays_while_it_hides_one_in_another_projects_file(tidegate, home):
    shop = put(home / "shop/.mcp.json", {"mcpServers": {"db": {"command": "production"}}}).parent
    path = put(home / PATHS["claude-code"], {"projects": {str(shop): {"mcpServers": {"db": DB}}}})
    assert "db" in unguarded(tidegate("init", "--yes").err)
    assert settings_in(path)["projects"][str(shop)]["mcpServers"] == {"db": DB}


def test_the_servers_of_plugins_extensions_and_profiles_are_named(tidegate, home):
    for client in "claude-code", "gemini":
        give(client, db=DB)
    for name in "on", "off":
        put(home / name / ".mcp.json", {f"plugin-{name}": DB})
        manifest = {"name": name, "mcpServers": {f"extension-{name}": DB}}
        put(home / f".gemini/extensions/{name}/gemini-extension.json", manifest)
    installed = {f"{name}@shop": [{"installPath": str(home / name)}] for name in ("on", "off")}
    put(home / ".claude/plugins/installed_plugins.json", {"version": 2, "plugins": installed})
    put(home / ".claude/settings.json", {"enabledPlugins": {"on@shop": True, "off@shop": False}})
    put(home / ".gemini/extensions/extension-enablement.json", {"off": {"overrides": [f"!{home}/*"]}})
    put(give("vscode", db=DB).parent / "profiles/-1a2b/mcp.json", {"servers": {"work": DB}})
    put(home / PATHS["kiro"], {"mcpServers": {}, "powers": {"mcpServers": {"power": DB}}})
    assert unguarded(tidegate("init", "--yes").err) == ["plugin-on", "work", "extension-on", "power"]


def test_one_server_with_many_shipped_labels_is_no_reason_for_a_search(tidegate):
    give("vscode", github={"command": "docker", "args": ["run", "-i", "ghcr.io/github/github-mcp-server"]})
    shown = tidegate("init", "--yes")
    assert "known_as: github" in shown.out
    assert "--search" not in shown.err
