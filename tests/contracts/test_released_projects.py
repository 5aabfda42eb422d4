"""The servers that the first release imported from projects become those projects' own, with no step by the user."""

import json
import os
import subprocess

import pytest

from tests.contracts.installation import CONFIG, DATA, FIRST_RELEASE_PROJECTS, sample_mock, unpack
from tests.contracts.test_released_app import ask
from tests.support.wire import LEGACY
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.config import load_config
from tidegate.config.locations import GatewayPaths

UPGRADED = {
    "desk": ("desk", None),
    "search": ("search", None),
    "notes": ("notes", "app"),
    "notes-cursor": ("notes", None),
    "db": ("db", "app"),
    "wiki": ("wiki", "app"),
    "lint": ("lint", "app"),
    "db-gemini": ("db", "lib"),
    "wiki-lib": ("wiki", "lib"),
}


def enter(recorded, home, monkeypatch):
    unpack(recorded, home)
    for name in [name for name in os.environ if name.startswith(("TIDEGATE_", "XDG_", "CLAUDE_", "GEMINI_", "CODEX_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    return GatewayPaths(home / CONFIG, home / DATA)


@pytest.fixture
def paths(tmp_path, monkeypatch):
    return enter(FIRST_RELEASE_PROJECTS, tmp_path / "home", monkeypatch)


def placed(paths):
    servers = load_config(paths.config, defer_missing=True).servers
    return {name: (one.prefix, one.project and one.project.name) for name, one in servers.items()}


def edit(paths, old, new):
    text = paths.config.read_text()
    assert old in text
    paths.config.write_text(text.replace(old, new))


def test_the_first_start_by_an_app_upgrades_the_config(paths):
    entry = json.loads((paths.data.parent / ".cursor/mcp.json").read_text())["mcpServers"]["tidegate"]
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "cursor", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with sample_mock() as sample_server:
        env = os.environ | {"http_proxy": f"http://127.0.0.1:{sample_server.port}", "no_proxy": "127.0.0.1"}
        try:
            with subprocess.Popen([entry["command"], *entry["args"]], env=env, **pipes) as app:
                ask(app, "initialize", hello)
        finally:
            subprocess.run([entry["command"], "-m", "tidegate", "stop"], check=False)
    assert placed(paths) == UPGRADED


def test_it_only_adds_to_the_config_keeps_a_backup_and_runs_once(paths):
    before = paths.config.read_text()
    upgrade_installation(paths)
    assert placed(paths) == UPGRADED
    after = iter(paths.config.read_text().splitlines())
    assert all(line in after for line in before.splitlines() if "cwd:" not in line)
    assert before in [one.read_text() for one in (paths.data / "clients/backups").iterdir()]
    servers = load_config(paths.config, defer_missing=True).servers
    assert [name for name, one in servers.items() if one.given_timeouts] == ["db"]
    assert servers["search"].address.cwd != paths.data.parent / "app"

    paths.config.write_text(before)
    upgrade_installation(paths)
    assert paths.config.read_text() == before


def test_a_server_that_the_user_has_repointed_is_left_alone(paths):
    edit(paths, f"{paths.data.parent}/lib", "/srv/elsewhere")
    edit(paths, "wiki.example", "other.example")
    upgrade_installation(paths)
    expected = UPGRADED | {"db-gemini": ("db-gemini", None), "wiki": ("wiki", None)}
    assert placed(paths) == {name: place for name, place in expected.items() if name != "wiki-lib"}


def test_a_failure_changes_nothing_and_is_tried_again(paths, caplog):
    record, before = paths.data / "clients/gemini.json", paths.config.read_text()
    whole = record.read_text()
    record.write_text("{")
    upgrade_installation(paths)
    assert "the record is damaged" in caplog.text
    assert paths.config.read_text() == before
    record.write_text(whole)
    upgrade_installation(paths)
    assert placed(paths) == UPGRADED


def test_connecting_again_after_the_upgrade_adds_no_server_twice(paths):
    upgrade_installation(paths)
    command = json.loads((paths.data.parent / ".cursor/mcp.json").read_text())["mcpServers"]["tidegate"]["command"]
    for words in ("disconnect cursor", "connect cursor"):
        subprocess.run([command, "-m", "tidegate", *words.split(), "--yes"], check=True, capture_output=True)
    assert placed(paths) == UPGRADED
