"""With consent, an app leaves asking to the gateway. What the user told it to deny or ask about still holds."""

import sys

import pytest

from tests.admin.client_setup.samples import PATHS, give, put, servers_of, settings_in
from tests.admin.client_setup.test_decisions import CLAUDE, DB, MAIL, apps_files, codex, connect, findings  # noqa: F401
from tidegate.config import data_directory
from tidegate.config.app_rules import load_app_rules

FLAG, MODE = "--only-tidegate-asks", "default_tools_approval_mode"
CURSOR, POLICY = ".cursor/permissions.json", ".gemini/policies/tidegate.toml"


def text_of(path):
    return path.read_text() if path.exists() else ""


def applied_by_gateway(config):
    rules = [rule for one in load_app_rules(data_directory(None, config)).values() for rule in one.tools]
    return [(rule.server, rule.tool, rule.decision) for rule in rules if not rule.applied_by_app]


@pytest.mark.parametrize(
    ("client", "file", "waiver"),
    [
        ("codex", PATHS["codex"], f'{MODE} = "approve"'),
        ("gemini", POLICY, 'decision = "allow"'),
        ("claude-code", CLAUDE, "mcp__tidegate__*"),
        ("devin", ".config/devin/config.json", "mcp__tidegate__*"),
        ("cursor", CURSOR, "tidegate:*"),
        ("kiro", PATHS["kiro"], "autoApprove"),
    ],
)
def test_only_the_flag_gives_consent_and_it_can_be_taken_back(connect, home, config, client, file, waiver):  # noqa: F811
    codex(home, db=DB) if client == "codex" else give(client, db=DB)
    put(home / CURSOR, {"mcpAllowlist": ["other:get"]})
    assert FLAG in connect(client)
    assert waiver not in text_of(home / file)
    for flags, is_waived in ([FLAG], True), (["--app-asks-too"], False), ([FLAG], True), ([], True):
        assert FLAG not in connect(client, *flags)
        assert (waiver in text_of(home / file), applied_by_gateway(config)) == (is_waived, [])


def test_what_codex_was_told_to_ask_about_is_still_asked_about(connect, home, config):  # noqa: F811
    codex(
        home,
        '[mcp_servers.mail.tools.get_mail]\napproval_mode = "prompt"\n',
        db=DB | {MODE: "prompt"},
        mail=MAIL | {MODE: "prompt"},
    )
    connect("codex")
    connect("codex", FLAG)
    entry = servers_of("codex")["tidegate"]
    assert (entry[MODE], entry["tools"]) == ("approve", {"mail__get_mail": {"approval_mode": "prompt"}})
    assert applied_by_gateway(config) == [("db", "*", "ask"), ("mail", "*", "ask")]
    connect("codex", "--app-asks-too")
    assert (servers_of("codex")["tidegate"][MODE], applied_by_gateway(config)) == ("prompt", [])


def test_claude_codes_asks_and_denies_stay_above_the_allow(connect, home):  # noqa: F811
    give("claude-code", db=DB)
    path = put(home / CLAUDE, {"permissions": {"ask": ["mcp__db__get_a"], "deny": ["mcp__db__get_b"]}})
    connect("claude-code", FLAG)
    added = {key: rules[-1] for key, rules in settings_in(path)["permissions"].items()}
    assert added == {"ask": "mcp__tidegate__db__get_a", "deny": "mcp__tidegate__db__get_b", "allow": "mcp__tidegate__*"}


def test_a_gemini_policy_as_low_as_the_waiver_is_applied_by_the_gateway(connect, home, config):  # noqa: F811
    give("gemini", db=DB)
    put(home / ".gemini/policies/mine.toml", '[[rule]]\ntoolName = "mcp_db_get_a"\ndecision = "deny"\npriority = 0\n')
    connect("gemini", FLAG)
    assert applied_by_gateway(config) == [("db", "get_a", "deny")]


def test_an_app_with_no_such_setting_says_so(connect):  # noqa: F811
    give("claude-desktop", db=DB)
    assert FLAG not in connect("claude-desktop")
    assert "allow `tidegate` in the app" in connect("claude-desktop", FLAG)


@pytest.mark.parametrize("agrees", [True, False])
def test_at_a_terminal_it_is_offered_once(tidegate, home, monkeypatch, agrees):
    codex(home, db=DB)
    before, offers = apps_files(home), []

    def confirm(question, default, **_):
        offers.extend([default] * ("only one who asks" in question))
        return default or agrees

    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", confirm)
    tidegate("init")
    tidegate("connect", "codex")
    assert (MODE in servers_of("codex")["tidegate"], offers) == (agrees, [False])
    tidegate("disconnect", "codex", "--yes")
    assert apps_files(home) == before
