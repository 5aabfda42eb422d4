"""`connect` and `disconnect`, and what they leave of a client's file."""

import json
import os
import stat
from codecs import BOM_UTF8
from pathlib import Path

import pytest

from tests.admin.client_setup.samples import PATHS, TEXTS, TOKEN, give, put, servers_of, settings_in
from tidegate.admin.client_setup.gateway_entry import command_line
from tidegate.config import load_config

SERVER = {"command": "notes-mcp"}


def as_windows_saves(text):
    return BOM_UTF8 + text.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("saved", [str.encode, as_windows_saves])
@pytest.mark.parametrize("client", PATHS)
def test_each_client_makes_the_round_trip(tidegate, home, config, client, saved):
    path = put(home / PATHS[client], original := saved(TEXTS[client]))
    path.chmod(0o640)

    shown = tidegate("connect", client, "--yes")

    connected = path.read_bytes()
    assert list(servers_of(client)) == ["tidegate"]
    assert Path(command_line(servers_of(client)["tidegate"])[0]).is_absolute()
    assert settings_in(path)["theme"] == "dark"
    assert connected.count(b"Kept: ") == original.count(b"Kept: ")
    assert connected.startswith(BOM_UTF8) == original.startswith(BOM_UTF8)
    assert connected.count(b"\r\n") == (connected.count(b"\n") if b"\r" in original else 0)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    notes = load_config(config).servers["notes"].address
    assert (notes.args, notes.env) == (("--größe", "2"), {"API_TOKEN": TOKEN})
    assert TOKEN not in shown.out + shown.err + config.read_text() + connected.decode()
    assert original in [backup.read_bytes() for backup in home.rglob("*.backup")]

    assert "connected already" in tidegate("connect", client, "--yes").err
    assert path.read_bytes() == connected
    tidegate("disconnect", client, "--yes")
    assert path.read_bytes() == original


@pytest.mark.parametrize("client", ["claude-desktop", "claude-code", "vscode", "codex", "gemini", "goose"])
def test_disconnecting_keeps_later_edits(tidegate, home, client):
    path = put(home / PATHS[client], original := as_windows_saves(TEXTS[client]))
    wanted = settings_in(path) | {"theme": "light"}
    tidegate("connect", client, "--yes")
    path.write_bytes(path.read_bytes().replace(b"dark", b"light"))

    tidegate("disconnect", client, "--yes")

    assert settings_in(path) == wanted
    assert path.read_bytes() == original.replace(b"dark", b"light")


@pytest.mark.parametrize(
    ("client", "before", "addition"),
    [
        ("vscode", '"tidegate": {', '"later": {"command": "x"}, '),
        ("codex", "[mcp_servers.tidegate]", '[mcp_servers.later]\ncommand = "x"\n'),
    ],
)
def test_disconnecting_keeps_a_server_that_was_added_since(tidegate, home, client, before, addition):
    path = put(home / PATHS[client], TEXTS[client])
    wanted = servers_of(client) | {"later": {"command": "x"}}
    tidegate("connect", client, "--yes")
    path.write_text(path.read_text().replace(before, addition + before))
    tidegate("connect", client, "--yes")
    assert list(servers_of(client)) == ["tidegate"]

    tidegate("disconnect", client, "--yes")

    assert servers_of(client) == wanted
    assert path.read_text().count("Kept: ") == TEXTS[client].count("Kept: ")


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("cursor", ""),
        ("cursor", '{"mcpServers": null}'),
        ("cursor", '{"mcpServers":{"a":{"command":"x"}/*,*/,"b":{"url":"ws://x"},},}'),
        ("zed", "// Nothing yet"),
        ("goose", "# Nothing yet"),
        ("goose", "extensions:\nGOOSE_MODE: auto"),
        ("goose", "extensions: {a: {type: stdio, cmd: x}, b: {type: builtin}}"),
        ("goose", "extensions:\n  b: {type: builtin}\n  a:\n    type: stdio\n    cmd: |\n      x\n\nother: 1"),
        ("zed", '{\r  "a": 1 // Last\r}'),
        ("codex", "# Nothing yet"),
        ("codex", '# First\r[mcp_servers.a]\rcommand = "x"\r'),
        ("codex", 'mcp_servers = {a = {command = "x"}, b = {enabled = false}}\nmodel = "m"'),
        ("codex", 'mcp_servers.a.command = "x"\n[other]\ntext = """\n[mcp_servers.b]\n"""'),
        ("codex", '[mcp_servers]\n"a.b" = {command = "x"}'),
    ],
)
def test_any_layout_makes_the_round_trip(tidegate, home, client, text):
    path = put(home / PATHS[client], text)
    tidegate("connect", client, "--yes")
    assert servers_of(client).keys() - {"b"} == {"tidegate"}
    tidegate("disconnect", client, "--yes")
    assert path.read_bytes() == text.encode()


def test_a_file_that_connecting_made_goes_again(tidegate, home):
    tidegate("connect", "windsurf", "--yes")
    assert list(servers_of("windsurf")) == ["tidegate"]
    tidegate("disconnect", "windsurf", "--yes")
    assert not (home / PATHS["windsurf"]).exists()


def test_a_link_stays_a_link(tidegate, home):
    target = put(home / "dotfiles/mcp.json", {"mcpServers": {"notes": SERVER}})
    (link := home / PATHS["cursor"]).parent.mkdir()
    link.symlink_to(target)
    tidegate("connect", "cursor", "--yes")
    assert link.is_symlink()
    assert list(settings_in(target)["mcpServers"]) == ["tidegate"]


def test_gemini_is_allowed_to_start_the_gateway_and_passes_its_variables_on(tidegate, home, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    servers = {"notes": SERVER | {"env": {"TEAM": "$TEAM"}}}
    path = put(home / PATHS["gemini"], {"mcp": {"allowed": ["notes"]}, "mcpServers": servers})
    tidegate("connect", "gemini", "--yes")
    tidegate("connect", "codex", "--yes")
    assert settings_in(path)["mcp"]["allowed"] == ["notes", "tidegate"]
    assert list(servers_of("gemini")["tidegate"]["env"].values()) == ["$TEAM"]
    assert servers_of("codex")["tidegate"]["env_vars"] == ["TEAM"]


def test_the_packaged_claude_desktop_is_preferred(tidegate, home, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(home))
    documented = give("claude-desktop", notes=SERVER)
    roaming = home / "Packages/Claude_1/LocalCache/Roaming/Claude"
    packaged = put(roaming / documented.name, documented.read_bytes())
    assert str(packaged) in tidegate("connect", "claude-desktop", "--yes").out
    assert list(servers_of("claude-desktop")) == ["notes"]


def test_each_client_has_a_key_that_is_in_no_config_and_ends_with_its_connection(tidegate, home):
    project = put(".vscode/mcp.json", {"servers": {"notes": SERVER}})
    give("cursor", notes=SERVER)
    tidegate("init", "--yes")
    assert list(settings_in(project)["servers"]) == ["tidegate"]
    files = [path for path in home.parent.rglob("*") if path.is_file()]
    holders = [path for path in files if path.read_bytes().count(b"tg_") and path.suffix != ".db"]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in holders}
    assert modes == {"cursor.key": 0o600, "vscode.key": 0o600}

    os.chdir(home)
    tidegate("disconnect", "vscode", "--yes")

    keys = json.loads(tidegate("keys", "list", "--json").out)
    assert {key["name"]: bool(key["revoked_at"]) for key in keys} == {
        "cursor": False,
        "vscode": True,
    }
    assert settings_in(home.parent / "project" / project) == {"servers": {"notes": SERVER}}


def test_without_a_terminal_or_yes_the_change_is_only_shown(tidegate, config):
    give("cursor", notes=SERVER)
    refused = tidegate("connect", "cursor", status=1)
    assert "  - notes" in refused.out
    assert "--yes" in refused.err
    assert list(servers_of("cursor")) == ["notes"]
    assert not config.exists()


def test_an_interrupted_connect_leaves_the_old_file_and_can_be_run_again(tidegate, monkeypatch):
    path = give("cursor", notes=SERVER)
    original, replace = path.read_bytes(), Path.replace

    def interrupted(draft, target):
        if target == path:
            raise KeyboardInterrupt
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        tidegate("connect", "cursor", "--yes", status=130)
    assert [one.read_bytes() for one in path.parent.iterdir()] == [original]

    tidegate("connect", "cursor", "--yes")
    assert list(servers_of("cursor")) == ["tidegate"]
    tidegate("disconnect", "cursor", "--yes")
    assert path.read_bytes() == original


def test_an_unknown_client_is_answered_with_the_known_ones(tidegate):
    assert "claude-desktop, claude-code" in tidegate("connect", "claude", status=1).err


def test_a_client_that_is_moved_to_another_config_is_warned_and_wholly_disconnected(tidegate):
    original = (path := give("cursor", notes=SERVER)).read_bytes()
    tidegate("init", "--yes")
    told = tidegate("connect", "cursor", "--yes", "--config", "other.yaml").err
    assert "Cursor will not reach notes" in told
    tidegate("disconnect", "cursor", "--yes")
    assert path.read_bytes() == original


def test_a_deleted_config_is_not_silently_made_empty(tidegate, config):
    give("cursor", notes=SERVER)
    tidegate("init", "--yes")
    config.unlink()
    assert "Cursor will not reach notes" in tidegate("init", "--yes").err
    tidegate("disconnect", "cursor", "--yes")
    tidegate("connect", "cursor", "--yes")
    assert list(load_config(config).servers) == ["notes"]
