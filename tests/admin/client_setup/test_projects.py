"""Which of a project's servers `init` imports, and under which names."""

import json
import os
from pathlib import Path

import pytest

from tests.admin.client_setup.samples import PATHS, give, put, servers_of, settings_in
from tidegate.config import load_config

URL = "https://wiki.example/mcp"
DB = {"command": "db-mcp"}
TRUSTING_GEMINI = {"security": {"folderTrust": {"enabled": False}}}


def placed(config):
    servers = load_config(config).servers
    return {name: (one.prefix, one.project and one.project.name) for name, one in servers.items()}


def enter(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    return folder


def codex_trusting(home, folder, text=""):
    return put(home / PATHS["codex"], f'{text}\n[projects.{json.dumps(str(folder))}]\ntrust_level = "trusted"\n')


@pytest.mark.parametrize("entry", [DB, {"url": URL}])
def test_each_projects_server_is_its_own_under_its_own_name(tidegate, home, config, entry):
    give("cursor", db=entry)
    for name in ("app", "lib"):
        enter(home / name)
        put(".cursor/mcp.json", {"mcpServers": {"db": entry}})
        tidegate("init", "--yes")
    assert placed(config) == {"db": ("db", None), "db-app": ("db", "app"), "db-lib": ("db", "lib")}
    assert "cwd" not in config.read_text()


def test_a_user_wide_server_keeps_its_name_after_a_projects_has_taken_it(tidegate, config):
    put(".cursor/mcp.json", {"mcpServers": {"db": DB}})
    tidegate("init")
    give("cursor", db=DB)
    tidegate("init", "--yes")
    assert placed(config) == {"db": ("db", "project"), "db-cursor": ("db", None)}


def test_two_clients_share_a_projects_server_only_if_it_is_the_same(tidegate, config):
    put(".cursor/mcp.json", {"mcpServers": {"db": DB}})
    put(".vscode/mcp.json", {"servers": {"db": DB}})
    put(".roo/mcp.json", {"mcpServers": {"db": {"command": "other"}}})
    tidegate("init")
    assert placed(config) == {"db": ("db", "project"), "db-roo": ("db-roo", "project")}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (".mcp.json", {"db": DB}),
        (".roo/mcp.json", {"mcpServers": {"db": DB}}),
        (".kiro/settings/mcp.json", {"mcpServers": {"db": DB}}),
        (".devin/mcp_config.json", {"mcpServers": {"db": DB}}),
        (".devin/config.local.json", {"mcpServers": {"db": DB}}),
        (".opencode/opencode.jsonc", {"mcp": {"db": {"type": "local", "command": ["db-mcp"]}}}),
    ],
)
def test_a_projects_file_is_found_from_a_subfolder_of_its_repository(tidegate, config, path, content):
    project, file = Path.cwd(), put(Path.cwd() / path, content)
    assert load_config(file).servers["db"].address.cwd == project
    (project / ".git").mkdir()
    enter(project / "src")
    tidegate("init")
    assert placed(config) == {"db": ("db", "project")}


def test_a_file_with_no_wrapper_keeps_the_servers_that_stay(tidegate, home):
    file = put(".mcp.json", {"db": DB, "socket": {"url": "ws://db.example"}})
    tidegate("init", "--yes")
    assert list(settings_in(file)) == ["socket"]
    assert list(servers_of("claude-code")) == ["tidegate"]


def test_claude_codes_own_entry_for_a_project_beats_the_shared_one(tidegate, home, config):
    projects = {str(Path.cwd()): {"mcpServers": {"db": {"command": "mine"}}}, str(home): {"mcpServers": {"x": DB}}}
    put(home / PATHS["claude-code"], {"projects": projects})
    shared = put(".mcp.json", {"mcpServers": {"db": DB}})
    assert "holds all your projects" in tidegate("init", "--yes").err
    assert [one.address.program for one in load_config(config).servers.values()] == ["mine"]
    assert settings_in(shared) == {"mcpServers": {}}


def test_codex_merges_a_projects_entry_into_the_user_wide_one(tidegate, home, config):
    codex_trusting(home, Path.cwd(), '[mcp_servers.db]\ncommand = "db-mcp"\nargs = ["all"]\nenv = {A = "1"}')
    put(".codex/config.toml", '[mcp_servers.db]\ncommand = "mine"\nenv = {B = "2"}')
    tidegate("init")
    address = load_config(config).servers["db-project"].address
    assert (address.program, address.args, address.env) == ("mine", ("all",), {"A": "1", "B": "2"})


def test_opencode_merges_with_an_entry_that_was_imported_before(tidegate, config):
    give("opencode", db={"type": "local", "command": ["db-mcp"], "environment": {"A": "1"}})
    tidegate("init", "--yes")
    put("opencode.json", {"mcp": {"db": {"type": "local", "command": ["mine"]}}})
    tidegate("init", "--yes")
    address = load_config(config).servers["db-project"].address
    assert (address.program, address.env) == ("mine", {"A": "1"})


def test_a_project_can_switch_on_what_opencode_has_off(tidegate, config):
    give("opencode", db={"type": "local", "command": ["db-mcp"], "enabled": False})
    put("opencode.json", {"mcp": {"db": {"enabled": True}}})
    tidegate("init")
    assert placed(config) == {"db": ("db", "project")}


@pytest.mark.parametrize("overlay", ["enabled = false", 'command = "mine"'])
def test_a_server_stays_with_codex_while_another_projects_file_builds_on_it(tidegate, home, config, overlay):
    codex_trusting(home, home / "lib", '[mcp_servers.db]\ncommand = "db-mcp"\nargs = ["all"]')
    put(home / "lib/.codex/config.toml", f"[mcp_servers.db]\n{overlay}")
    assert f"{home}/lib/.codex/config.toml:1" in tidegate("init", "--yes").err
    assert placed(config) == {}
    assert list(servers_of("codex")) == ["db", "tidegate"]


def test_a_projects_entry_stays_while_the_one_that_it_hides_does(tidegate, config):
    give("cursor", db={"url": "ws://db.example"})
    put(".cursor/mcp.json", {"mcpServers": {"db": DB}})
    assert "it overrides the entry at" in tidegate("init", "--yes").err
    assert placed(config) == {}


def test_a_project_that_codex_does_not_trust_is_not_imported(tidegate, home, config):
    project = Path.cwd()
    put(".codex/config.toml", '[mcp_servers.db]\ncommand = "db-mcp"')
    codex_trusting(home, project.parent)
    assert "Codex does not trust this project" in tidegate("init").err
    assert placed(config) == {}
    put(".git", f"gitdir: {home}/main/.git/worktrees/project\n")
    codex_trusting(home, home / "main")
    tidegate("init", "--yes")
    assert placed(config) == {"db": ("db", "project")}


@pytest.mark.parametrize(
    ("rules", "is_imported"),
    [
        ({}, False),
        ({".": "TRUST_FOLDER"}, True),
        ({"../other": "TRUST_PARENT"}, True),
        ({"..": "TRUST_FOLDER", ".": "DO_NOT_TRUST"}, False),
    ],
)
def test_geminis_trusted_folders_decide(tidegate, home, config, rules, is_imported):
    put(home / ".gemini/trustedFolders.json", {os.path.realpath(name): level for name, level in rules.items()})
    put(".gemini/settings.json", {"mcpServers": {"db": DB}})
    tidegate("init")
    assert bool(placed(config)) == is_imported


def test_copilots_trusted_folders_decide(tidegate, home, config):
    put(".github/mcp.json", {"db": DB})
    assert "Copilot CLI does not trust" in tidegate("init").err
    put(home / ".copilot/config.json", {"trustedFolders": [str(Path.cwd())]})
    tidegate("init", "--yes")
    assert placed(config) == {"db": ("db", "project")}


@pytest.mark.parametrize(("is_trusted", "imported"), [(True, ["db"]), (False, [])])
def test_only_what_claude_code_has_approved_is_imported(tidegate, home, config, is_trusted, imported):
    put(home / PATHS["claude-code"], {"projects": {str(Path.cwd()): {"hasTrustDialogAccepted": is_trusted}}})
    put(".mcp.json", {"mcpServers": {"db": DB, "pending": {"command": "x"}}})
    put(".claude/settings.json", {"enabledMcpjsonServers": ["db"]})
    tidegate("init")
    assert list(placed(config)) == imported


@pytest.mark.parametrize(
    ("client", "path", "content"),
    [
        ("gemini", ".gemini/mcp-server-enablement.json", {"off": {"enabled": False}, "db": {"enabled": True}}),
        ("copilot", ".copilot/settings.json", {"disabledMcpServers": ["Off"]}),
        ("claude-code", ".claude/settings.json", {"deniedMcpServers": [{"serverName": "Off"}]}),
    ],
)
def test_a_server_that_is_off_in_another_file_stays_off(tidegate, home, config, client, path, content):
    file = give(client, db=DB, Off={"command": "x"})
    put(home / path, content)
    assert list(load_config(file).servers) == ["db"]
    assert f"it is disabled in {home / path}" in tidegate("init", "--yes").err
    assert list(placed(config)) == ["db"]


def test_geminis_user_wide_lists_hold_for_a_projects_servers(tidegate, home, config):
    put(home / PATHS["gemini"], TRUSTING_GEMINI | {"mcp": {"excluded": ["a"]}})
    put(home / ".gemini/mcp-server-enablement.json", {"b": {"enabled": False}})
    put(".gemini/settings.json", {"mcpServers": {name: {"command": name} for name in "abc"}})
    tidegate("init")
    assert list(placed(config)) == ["c"]
