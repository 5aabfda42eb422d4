"""The rules that the first release lost are carried over from its backups, with no step by the user."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.contracts.installation import FIRST_RELEASE_DECISIONS
from tests.contracts.recording_decisions import FILES
from tests.contracts.test_released_projects import enter
from tidegate.admin.client_setup.checks import check_client_setup
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.upgrade import upgrade_installation


@pytest.fixture
def paths(tmp_path, monkeypatch):
    return enter(FIRST_RELEASE_DECISIONS, tmp_path / "home", monkeypatch)


def not_carried(paths):
    return [one for one in check_client_setup(*paths) if one.code == "client_rule_not_carried"]


def test_each_apps_rules_hold_again_and_disconnecting_undoes_that(paths):
    assert {one.subject for one in not_carried(paths)} == {"claude-code", "codex", "gemini"}
    upgrade_installation(paths)

    claude = json.loads(Path(".claude/settings.json").read_text())
    assert claude["permissions"]["deny"] == ["mcp__db__drop", "mcp__tidegate__db__drop"]
    codex = tomllib.loads(Path(".codex/config.toml").read_text())["mcp_servers"]["tidegate"]
    assert codex["default_tools_approval_mode"] == "prompt"
    assert json.loads(Path(".gemini/settings.json").read_text())["mcpServers"]["tidegate"]["trust"] is True
    store = SetupStore(paths.data)
    assert {one.server for one in store.load_rules(store.load_setup("gemini").key_id).hidden} == {"mail", "db-codex"}
    [left] = not_carried(paths)
    assert "cannot apply its rule for `mail`" in str(left)

    for client in ("claude-code", "codex", "gemini"):
        subprocess.run([sys.executable, "-m", "tidegate", "disconnect", client, "--yes"], check=True)
    assert {name: Path(name).read_text() for name in FILES} == FILES


def test_without_its_backup_an_app_is_trusted_with_nothing_and_doctor_says_so(paths):
    [backup] = paths.data.glob("clients/backups/gemini-*.backup")
    backup.unlink()
    upgrade_installation(paths)
    assert "trust" not in Path(".gemini/settings.json").read_text()
    assert [one for one in not_carried(paths) if backup.name in str(one)]
