"""What the user had decided in an app holds after it is connected, in the app's files or in the gateway."""

import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.admin.client_setup.samples import PATHS, give, put, servers_of, settings_in
from tests.admin.client_setup.test_windows import data, window  # noqa: F401
from tests.support.named_tools import entry
from tests.support.wire import text_of, verdict_of
from tidegate.admin.client_setup.checks import check_client_setup
from tidegate.admin.client_setup.connect import read_project_rules
from tidegate.admin.client_setup.decisions import claude_code
from tidegate.admin.client_setup.decisions.survey import tails
from tidegate.admin.client_setup.projects import project_stamps
from tidegate.admin.client_setup.registry import get_client_app
from tidegate.catalog.public_names import public_name
from tidegate.config import data_directory, load_config
from tidegate.config.app_rules import load_app_rules
from tidegate.config.locations import GatewayPaths

DB, MAIL = entry("get_a", "get_b"), entry("get_mail")
LONG = "get_" + "very_" * 10 + "long"
CLAUDE, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


def commit(*paths):
    for words in (["init", "-q"], ["add", "-f", *map(str, paths)]):
        subprocess.run(["git", *words], check=True)


def codex(home, text="", **servers):
    tables = (
        f"[mcp_servers.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in one.items())
        for name, one in servers.items()
    )
    return put(home / PATHS["codex"], "\n".join(tables) + text)


def opencode(home, **settings):
    servers = {"db": {"type": "local", "command": [DB["command"], *DB["args"]]}}
    return put(home / PATHS["opencode"], settings | {"mcp": servers})


def apps_files(home):
    paths = (path for path in home.parent.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path: path.read_bytes() for path in paths if "tidegate" not in path.parts}


@pytest.fixture
def findings(config):
    return lambda: [one.code for one in check_client_setup(config, data_directory(None, config))]


@pytest.fixture
def connect(tidegate, home, findings):
    """Connects an app. At the end, checks that connecting again changes nothing, and that all can be undone."""
    before = {}

    def run(client, *flags):
        before.setdefault(client, apps_files(home))
        return tidegate("connect", client, "--yes", *flags).err

    yield run
    for client, files in reversed(before.items()):
        connected = apps_files(home)
        assert "connected already" in tidegate("connect", client, "--yes").err
        assert not {"client_rule_not_carried", "client_entry_stale"} & {*findings()}
        assert apps_files(home) == connected
        tidegate("disconnect", client, "--yes")
        assert apps_files(home) == files


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("db_x", ["x"]), ("d*", ["*"]), ("*_x", ["*_x", "x"]), ("d?_x*", ["x*"]), ("dbx_*", []), ("db_", [])],
)
def test_a_pattern_is_cut_after_a_servers_name(pattern, expected):
    assert tails(pattern, "db_") == expected


@pytest.mark.parametrize(
    ("key", "rule", "added"),
    [
        ("deny", "mcp__db__drop", ["mcp__tidegate__db__drop"]),
        ("ask", "mcp__db", ["mcp__tidegate__db__*"]),
        ("allow", "mcp__db__get_*", ["mcp__tidegate__db__get_*"]),
        ("deny", "mcp__d*", ["mcp__tidegate__db__*"]),
        ("deny", f"mcp__db__{LONG}", [f"mcp__tidegate__{public_name('db', LONG, 48)}"]),
        ("deny", "mcp__*__drop", []),
        ("deny", "mcp__dbx__drop", []),
        ("allow", "mcp__*", []),
        ("deny", "Bash(rm *)", []),
    ],
)
def test_claude_codes_rule_gets_a_twin_under_the_new_name(connect, home, key, rule, added):
    give("claude-code", db=DB)
    paths = [put(path, {"permissions": {key: [rule]}}) for path in (home / CLAUDE, CLAUDE, LOCAL)]
    connect("claude-code")
    assert [settings_in(path)["permissions"] for path in paths] == [{key: [rule, *added]}] * 3


def test_a_settings_file_keeps_its_mark_its_line_endings_and_its_comments(connect, home):
    give("claude-code", db=DB)
    text = (
        '\ufeff{\r\n  "permissions": {\r\n    "deny": [\r\n      "mcp__db__drop", // Never\r\n    ],\r\n  },\r\n}\r\n'
    )
    path = put(home / CLAUDE, text)
    connect("claude-code")
    assert path.read_bytes().decode() == text.replace("Never", 'Never\r\n      "mcp__tidegate__db__drop",')


def test_rules_follow_a_renamed_server_and_allow_none_of_another_apps(tidegate, connect, home):
    give("cursor", db=MAIL, mail=entry("send"))
    tidegate("connect", "cursor", "--yes")
    give("claude-code", db=DB)
    rules = {"allow": ["mcp__db", "mcp__mail"], "deny": ["mcp__mail__send"]}
    path = put(home / CLAUDE, {"permissions": rules})
    connect("claude-code")
    permissions = settings_in(path)["permissions"]
    assert "mcp__tidegate__db-claude-code__*" in permissions["allow"]
    assert not {"mcp__tidegate__db__*", "mcp__tidegate__mail__*"} & {*permissions["allow"]}
    assert permissions["deny"] == ["mcp__mail__send", "mcp__tidegate__mail__send"]


def test_the_gateway_applies_a_rule_to_the_names_that_it_had_to_alter(connect, home, window):  # noqa: F811
    give("claude-code", db=entry("get.a", "get_b", LONG, "get_c"))
    put(home / CLAUDE, {"permissions": {"deny": ["mcp__db__get_a", "mcp__db__get_b"], "ask": ["mcp__db__*_long"]}})
    connect("claude-code")
    app = window(Path.cwd(), client="claude-code")
    long_name = public_name("db", LONG, 48)
    assert app.tools().keys() == {"db__get_b", "db__get_c", long_name}  # The app denies `get_b` itself.
    assert "error" in app.request("tools/call", name=public_name("db", "get.a", 48))
    assert verdict_of(app.call(long_name))["reason"] == "approval_required"


@pytest.mark.parametrize("other", ["mail", "a-long-server-too"])
def test_a_long_servers_shortened_name_is_covered_unless_another_shares_it(connect, home, other):
    give("claude-code", **{"a-long-server": DB, other: MAIL})
    hook = {"matcher": "mcp__a-long-server__.*", "hooks": []}
    path = put(home / CLAUDE, {"permissions": {"allow": ["mcp__a-long-server"]}, "hooks": {"PreToolUse": [hook]}})
    connect("claude-code")
    name, settings = f"mcp__tidegate__{public_name('a-long-server', LONG, 48)}", settings_in(path)
    is_allowed = any(fnmatchcase(name, rule) for rule in settings["permissions"]["allow"])
    is_hooked = any(re.search(one["matcher"], name) for one in settings["hooks"]["PreToolUse"])
    is_left = "a-long-server" in servers_of("claude-code")
    assert (is_allowed, is_hooked, is_left) == (other == "mail", other == "mail", other != "mail")


def test_rules_of_claude_codes_other_projects_are_carried_too(connect, home):
    other = put(home / "lib" / LOCAL, {"permissions": {"deny": ["mcp__db__get_a"]}})
    put(home / PATHS["claude-code"], {"mcpServers": {"db": DB}, "projects": {str(home / "lib"): {}}})
    connect("claude-code")
    assert "mcp__tidegate__db__get_a" in settings_in(other)["permissions"]["deny"]


def test_a_managed_deny_is_applied_by_the_gateway(connect, home, window, monkeypatch):  # noqa: F811
    monkeypatch.setattr(claude_code, "MANAGED_FOLDERS", [home / "etc"])
    path = put(home / "etc/managed-settings.json", rules := {"permissions": {"deny": ["mcp__db__get_a"]}})
    give("claude-code", db=DB)
    assert "the gateway hides what is denied" in connect("claude-code")
    assert settings_in(path) == rules
    assert window(Path.cwd(), client="claude-code").tools().keys() == {"db__get_b"}


@pytest.mark.parametrize(
    ("matcher", "added"),
    [
        ("mcp__db__.*", ["mcp__tidegate__db__.*"]),
        ("Bash|mcp__db__drop", ["mcp__tidegate__db__drop"]),
        ("^mcp__db__(create|drop)_table$", ["^mcp__tidegate__db__(create|drop)_table$"]),
        ("mcp__(db|other)__drop", ["mcp__tidegate__(db|other)__drop"]),
        ("mcp__.*__write.*", []),
        ("Edit|Write", []),
        ("*", []),
    ],
)
def test_a_hook_is_copied_for_the_new_names(connect, home, matcher, added):
    give("claude-code", db=DB)
    hook = {"matcher": matcher, "hooks": [{"type": "command", "command": "check", "timeout": 5}]}
    path = put(home / CLAUDE, {"hooks": {"PreToolUse": [hook]}})
    connect("claude-code")
    assert json.loads(path.read_text())["hooks"]["PreToolUse"] == [hook | {"matcher": one} for one in (matcher, *added)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (CLAUDE, {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "grep mcp__db__drop"}]}]}}),
        (CLAUDE, '{"permissions": {"deny": ["mcp__db__drop"]'),
        (".claude/agents/reviewer.md", "---\nname: reviewer\ndisallowedTools: mcp__db\n---\nReview."),
        (".claude/skills/ship/SKILL.md", "---\ndisallowed-tools:\n  - mcp__db__drop\nallowed-tools: mcp__mail\n---"),
    ],
)
def test_a_rule_that_cannot_be_carried_keeps_its_server_with_the_app(connect, home, config, name, content):
    give("claude-code", db=DB, mail=MAIL)
    put(home / name, content)
    told = connect("claude-code")
    assert list(servers_of("claude-code")) == ["db", "tidegate"]
    assert list(load_config(config).servers) == ["mail"]
    assert "Connected Claude Code, but 1 server is not guarded." in told
    assert "Guarded: mail\n" in told
    assert f"Not guarded: db, because the rule at {home / name}" in told


def test_codexs_modes_go_on_the_gateways_entry(connect, home):
    one_tool = '[mcp_servers.db.tools.get_a]\napproval_mode = "approve"\n'
    codex(home, one_tool, db=DB | {"default_tools_approval_mode": "prompt", "required": True})
    connect("codex")
    gateway = servers_of("codex")["tidegate"]
    assert (gateway["default_tools_approval_mode"], gateway["required"]) == ("prompt", True)
    assert gateway["tools"] == {"db__get_a": {"approval_mode": "approve"}}


def test_an_ask_that_codex_cannot_express_is_held_for_codex_alone(connect, home, config, window):  # noqa: F811
    put(config, "guard: {mode: observe}\nservers:\n")
    codex(home, db=DB | {"default_tools_approval_mode": "prompt"}, mail=MAIL)
    assert "the gateway holds those calls" in connect("codex")
    connect("cursor")
    assert "default_tools_approval_mode" not in servers_of("codex")["tidegate"]
    app = window(Path.cwd(), client="codex")
    assert verdict_of(app.call("db__get_a"))["reason"] == "approval_required"
    assert text_of(app.call("mail__get_mail")) == "get_mail ran in project"
    assert text_of(window(Path.cwd()).call("db__get_a")) == "get_a ran in project"


def test_one_projects_approval_is_not_given_to_anothers_server(tidegate, home, window, monkeypatch):  # noqa: F811
    projects = [home / "app", home / "lib"]
    codex(home, "".join(f'[projects."{folder}"]\ntrust_level = "trusted"\n' for folder in projects))
    for folder, text in zip(projects, ['[mcp_servers.db.tools.get_a]\napproval_mode = "approve"\n', ""], strict=True):
        path = codex(folder, text, db=DB)
        monkeypatch.chdir(folder)
        tidegate("init", "--yes")
        assert path.read_text().strip()
    assert "tools" not in servers_of("codex")["tidegate"]
    listed = [window(folder, client="codex").tools()["db__get_a"] for folder in projects]
    assert [tool.get("annotations", {}).get("destructiveHint") for tool in listed] == [False, None]


def test_a_server_that_comes_later_is_not_trusted_with_geminis_own(tidegate, home, window, findings):  # noqa: F811
    original = give("gemini", db=DB | {"trust": True}).read_bytes()
    tidegate("init", "--yes")
    assert servers_of("gemini")["tidegate"]["trust"] is True
    give("cursor", mail=MAIL)
    tidegate("connect", "cursor", "--yes")
    app = window(Path.cwd(), client="gemini")
    assert text_of(app.call("db__get_a")) == "get_a ran in project"
    assert verdict_of(app.call("mail__get_mail"))["reason"] == "approval_required"
    assert findings() == ["client_rule_not_carried"]

    tidegate("init", "--yes")
    assert "trust" not in servers_of("gemini")["tidegate"]
    policy = settings_in(home / ".gemini/policies/tidegate.toml")["rule"][0]
    titles = {name: tool["annotations"]["title"] for name, tool in app.tools().items()}
    assert {name for name in titles if titles[name] == policy["toolAnnotations"]["title"]} == {"db__get_a", "db__get_b"}
    tidegate("disconnect", "gemini", "--yes")
    assert [path.read_bytes() for path in home.glob(".gemini/**/*.*")] == [original]


def test_geminis_allowlist_lets_no_other_server_in(connect, home, window):  # noqa: F811
    put(home / PATHS["gemini"], {"mcp": {"allowed": ["db"]}, "mcpServers": {"db": DB}})
    give("cursor", mail=MAIL)
    connect("gemini")
    connect("cursor")
    assert window(Path.cwd(), client="gemini").tools().keys() == {"db__get_a", "db__get_b"}


@pytest.mark.parametrize("order", [("gemini", "cursor"), ("cursor", "gemini")])
def test_a_server_that_is_off_in_one_app_stays_off_there(connect, home, window, order):  # noqa: F811
    give("gemini", database=DB, mail=MAIL)
    put(home / ".gemini/mcp-server-enablement.json", {"database": {"enabled": False}})
    give("cursor", db=DB)
    told = {client: connect(client) for client in order}
    assert "Switched off, as before: database" in told["gemini"]
    assert window(Path.cwd(), client="gemini").tools().keys() == {"mail__get_mail"}
    assert "db__get_a" in window(Path.cwd()).tools()


def test_a_server_that_is_off_in_one_project_is_on_in_the_others(connect, home, window):  # noqa: F811
    off_here = {str(Path.cwd()): {"disabledMcpServers": ["db"]}}
    put(home / PATHS["claude-code"], {"mcpServers": {"db": DB}, "projects": off_here})
    connect("claude-code")
    assert not window(Path.cwd(), client="claude-code").tools()
    assert window(home, client="claude-code").tools()


def test_another_apps_project_server_does_not_replace_this_apps_own(connect, home, window):  # noqa: F811
    give("claude-code", db=DB)
    give("cursor")
    put(".cursor/mcp.json", {"mcpServers": {"db": MAIL}})
    connect("claude-code")
    connect("cursor")
    assert window(Path.cwd(), client="claude-code").tools().keys() == {"db__get_a", "db__get_b"}
    assert window(Path.cwd()).tools().keys() == {"db__get_mail"}


def test_opencodes_new_keys_keep_their_places(connect, home):
    rules = {"db_*": "deny", "db_get_a": "allow", "*_b": "ask", "bash": "ask"}
    path = opencode(home, permission=rules, agent={"plan": {"tools": {"db*": False}}})
    connect("opencode")
    keys = ["db_*", "tidegate_db__*", "db_get_a", "tidegate_db__get_a", "*_b", "bash"]
    assert list(settings_in(path)["permission"]) == keys
    assert settings_in(path)["agent"]["plan"]["tools"] == {"db*": False, "tidegate_db__*": False}


def test_zeds_permissions_and_profiles_are_carried(connect, home):
    profile = {"context_servers": {"db": {"tools": {"get_a": True, "get_b": False}}}}
    agent = {"tool_permissions": {"tools": {"mcp:db:get_a": {"default": "deny"}}}, "profiles": {"ask": profile}}
    path = put(home / PATHS["zed"], {"agent": agent, "context_servers": {"db": DB}})
    connect("zed")
    agent = settings_in(path)["agent"]
    assert agent["tool_permissions"]["tools"]["mcp:tidegate:db__get_a"] == {"default": "deny"}
    assert agent["profiles"]["ask"]["context_servers"]["tidegate"]["tools"] == {"db__get_a": True, "db__get_b": False}


def test_cursors_lists_are_carried(connect, home):
    give("cursor", db=DB)
    editor = put(home / ".cursor/permissions.json", {"mcpAllowlist": ["*:get_a"]})
    terminal = put(home / ".cursor/cli-config.json", {"permissions": {"deny": ["Mcp(db:*)", "Shell(rm)"]}})
    connect("cursor")
    assert settings_in(editor)["mcpAllowlist"][1:] == ["tidegate:db__get_a"]
    assert settings_in(terminal)["permissions"]["deny"][2:] == ["Mcp(tidegate:db__*)"]


def test_gooses_lists_are_carried(connect, home):
    put(home / PATHS["goose"], "extensions:\n  db: {enabled: true, type: stdio, name: db, cmd: db-mcp, args: []}\n")
    path = put(home / ".config/goose/permission.yaml", "user:\n  ask_before: []\n  never_allow:\n  - db__drop\n")
    connect("goose")
    assert settings_in(path)["user"]["never_allow"] == ["db__drop", "tidegate__db__drop"]


@pytest.mark.parametrize(("client", "key"), [("cline", "autoApprove"), ("roo", "alwaysAllow"), ("kiro", "autoApprove")])
def test_an_entrys_approved_tools_are_carried(connect, client, key):
    give(client, db=DB | {key: ["get_a"]}, mail=MAIL | {key: ["*"]})
    assert "What is allowed for mail" in connect(client)
    assert servers_of(client)["tidegate"][key] == ["db__get_a"]


def test_later_edits_survive_connecting_again_and_disconnecting(tidegate, home):
    give("claude-code", db=DB)
    rules = {"allow": ["mcp__db__get_a"], "deny": ["mcp__db__get_b"]}
    path = put(home / CLAUDE, {"permissions": rules})
    tidegate("init", "--yes")
    put(path, {"permissions": rules, "model": "small"})
    tidegate("init", "--yes")
    assert settings_in(path)["permissions"] == rules | {"deny": ["mcp__db__get_b", "mcp__tidegate__db__get_b"]}
    put(path, settings_in(path) | {"model": "large"})
    tidegate("disconnect", "claude-code", "--yes")
    assert settings_in(path) == {"permissions": rules, "model": "large"}


def test_an_app_whose_rules_are_damaged_is_offered_nothing_until_it_is_connected_again(tidegate, home, data, window):  # noqa: F811
    codex(home, db=DB | {"default_tools_approval_mode": "prompt"}, mail=MAIL)
    tidegate("init", "--yes")
    [path] = data.glob("clients/rules/*")
    path.write_text("{")
    assert not (app := window(Path.cwd(), client="codex")).tools()
    tidegate("init", "--yes")
    assert len(app.tools()) == 3


def test_the_entry_allows_as_long_as_the_slowest_server(tidegate, home):
    codex(home, db=DB | {"tool_timeout_sec": 7200, "startup_timeout_sec": 200})
    for client in ("gemini", "claude-code", "roo", "zed"):
        give(client)
    tidegate("init", "--yes")
    gateway = servers_of("codex")["tidegate"]
    assert (gateway["tool_timeout_sec"], gateway["startup_timeout_sec"]) == (7200, 205)
    assert "--wait 200" in " ".join(gateway["args"])
    timeouts = [int(servers_of(client)["tidegate"]["timeout"]) for client in ("gemini", "claude-code", "roo", "zed")]
    assert timeouts == [7_200_000, 100_000_000, 3600, 7200]


def test_codexs_start_timeout_in_milliseconds_is_waited_for(connect, home):
    codex(home, db=DB | {"startup_timeout_ms": 120_000})
    connect("codex")
    assert servers_of("codex")["tidegate"]["startup_timeout_sec"] == 125


def test_a_tool_that_gemini_includes_with_its_arguments_is_included(connect, config):
    give("gemini", db=DB | {"includeTools": ["get_a(id)"]})
    connect("gemini")
    assert load_config(config).servers["db"].only_tools == {"get_a"}


def test_what_vs_code_must_always_ask_about_is_still_asked_about(connect, config):
    key, asked = "chat.tools.eligibleForAutoApproval", {"db/get_a": False, "get_b": False, "db/get_c": True}
    path = put(give("vscode", db=DB).with_name("settings.json"), {key: asked})
    connect("vscode")
    assert settings_in(path)[key] == asked | {"tidegate/db__get_a": False}
    (rules,) = load_app_rules(data_directory(None, config)).values()
    assert [(rule.tool, rule.decision) for rule in rules.tools if not rule.applied_by_app] == [("get_b", "ask")]


def test_consent_for_a_mistyped_file_is_an_error(tidegate, config):
    assert "There is no file .mpc.json" in tidegate("init", "--yes", "--edit", ".mpc.json", status=1).err
    assert not config.exists()


def test_a_short_timeout_does_not_lower_the_apps_default_for_the_others(connect):
    give("gemini", db=DB | {"timeout": 5000}, mail=MAIL)
    connect("gemini")
    assert "timeout" not in servers_of("gemini")["tidegate"]


def test_a_tracked_file_is_left_alone_and_its_server_is_not_offered_twice(tidegate, home, window):  # noqa: F811
    give("claude-code", mail=MAIL)
    give("cursor", db=DB)
    original = (path := put(Path.cwd() / ".mcp.json", {"mcpServers": {"db": DB}})).read_bytes()
    commit(path)
    told = tidegate("init", "--yes").err
    assert path.read_bytes() == original
    assert "Connected Claude Code, but 1 server is not guarded." in told
    assert "Not guarded: db, because git tracks this file" in told
    assert window(Path.cwd(), client="claude-code").tools().keys() == {"mail__get_mail"}
    assert "db__get_a" in window(home, client="claude-code").tools()

    assert "not guarded" not in tidegate("connect", "claude-code", "--yes", "--edit", ".mcp.json").err
    assert settings_in(path) == {"mcpServers": {}}
    assert "db__get_a" in window(Path.cwd(), client="claude-code").tools()
    tidegate("disconnect", "claude-code", "--yes")
    assert path.read_bytes() == original


@pytest.mark.parametrize("agrees", [True, False])
def test_at_a_terminal_a_tracked_file_gets_a_question_of_its_own(tidegate, home, monkeypatch, agrees):
    codex(home, f'[projects."{Path.cwd()}"]\ntrust_level = "trusted"\n')
    commit(path := codex(Path.cwd(), db=DB))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda question, **_: agrees or str(path) not in question)
    tidegate("init")
    assert ("mcp_servers" not in settings_in(path), bool(path.read_text().strip())) == (agrees, True)


def test_a_repositorys_file_alone_connects_no_app(tidegate, home):
    commit(put(".vscode/mcp.json", {"servers": {"db": DB}}))
    before = apps_files(home)
    assert "Not guarded: db, because git tracks" in tidegate("init", "--yes").err
    assert apps_files(home) == before


def test_a_tracked_files_rules_go_into_claude_codes_local_settings(connect, home):
    give("claude-code", db=DB)
    commit(path := put(CLAUDE, rules := {"permissions": {"deny": ["mcp__db__get_a"], "allow": ["mcp__db"]}}))
    connect("claude-code")
    assert settings_in(path) == rules
    assert settings_in(Path(LOCAL)) == {"permissions": {"deny": ["mcp__tidegate__db__get_a"]}}  # It is not trusted.


def test_a_tracked_files_deny_is_applied_by_the_gateway_in_that_project(connect, home, window):  # noqa: F811
    give("gemini", db=DB)
    commit(put(".gemini/settings.json", {"tools": {"exclude": ["mcp_db_get_a"]}}))
    connect("gemini")
    assert window(Path.cwd(), client="gemini").tools().keys() == {"db__get_b"}
    assert window(home, client="gemini").tools().keys() == {"db__get_a", "db__get_b"}


def test_a_project_that_init_never_saw_has_its_rules_from_its_first_window(tidegate, home, window, monkeypatch):  # noqa: F811
    give("claude-code", db=DB)
    tidegate("init", "--yes")
    shop, blog = (home.parent / name for name in ("shop", "blog"))
    put(shop / CLAUDE, {"permissions": {"deny": ["mcp__db__get_a"]}})
    put(blog / CLAUDE, {"permissions": {"ask": ["mcp__db__get_b"]}})
    before = apps_files(home)
    first, second = window(shop, client="claude-code"), window(blog, client="claude-code")
    assert first.tools().keys() == {"db__get_b"}
    assert text_of(first.call("db__get_b")) == "get_b ran in shop"
    assert "get_b ran" not in text_of(second.call("db__get_b"))
    assert apps_files(home) == before
    monkeypatch.chdir(shop)
    stamps = project_stamps(app := get_client_app("claude-code"))
    put(shop / LOCAL, {"permissions": {"deny": ["mcp__db__get_b"]}})
    assert project_stamps(app) != stamps


def test_behind_a_search_a_new_projects_hook_does_not_cost_its_denies(tidegate, config, findings):
    give("claude-code", db=DB)
    tidegate("connect", "claude-code", "--yes", "--search")
    hooks = {"PreToolUse": [{"matcher": "mcp__db__get_b", "hooks": [{"type": "command", "command": "check"}]}]}
    put(CLAUDE, {"permissions": {"deny": ["mcp__db__get_a"]}, "hooks": hooks})
    paths, app = GatewayPaths(config, data_directory(None, config)), get_client_app("claude-code")
    assert read_project_rules(paths, app, project_stamps(app))
    (rules,) = load_app_rules(paths.data).values()
    assert [(rule.tool, rule.decision) for rule in rules.tools] == [("get_a", "deny")]
    assert "client_rule_not_carried" in findings()


def test_the_rules_of_a_project_that_gemini_remembers_are_carried(connect, home):
    give("gemini", db=DB)
    path = put(home / "shop/.gemini/settings.json", {"tools": {"exclude": ["mcp_db_get_a"]}})
    put(home / ".gemini/projects.json", {"projects": {str(home / "shop"): "shop"}})
    connect("gemini")
    assert settings_in(path)["tools"]["exclude"] == ["mcp_db_get_a", "mcp_tidegate_db__get_a"]


def test_a_projects_policy_file_holds_in_that_project_alone(connect, home, config):
    give("gemini", db=DB)
    put(".gemini/settings.json", {"policyPaths": ["policies"]})
    put("policies/team.toml", '[[rule]]\ntoolName = "mcp_db_get_a"\ndecision = "deny"\npriority = 100\n')
    connect("gemini")
    (rules,) = load_app_rules(data_directory(None, config)).values()
    assert [(rule.tool, rule.folder) for rule in rules.tools] == [("get_a", str(Path.cwd()))]


def test_opencodes_rules_in_the_home_folder_are_carried(connect, home):
    opencode(home)
    path = put(home / ".opencode/opencode.json", {"permission": {"db_get_a": "deny"}})
    connect("opencode")
    assert settings_in(path)["permission"] == {"db_get_a": "deny", "tidegate_db__get_a": "deny"}


def test_behind_a_search_the_gateway_applies_denies_and_asks(tidegate, connect, home, window, findings):  # noqa: F811
    def batch(tool):
        calls = [{"name": f"db__{tool}", "arguments": {}}]
        return json.dumps(app.call("call_tools", calls=calls))

    give("claude-code", db=entry("get_a", "get_b", "get_c", "get_d"))
    rules = {"deny": ["mcp__db__get_a", "mcp__tidegate__db__get_d"], "ask": ["mcp__db__get_b"]}
    put(home / CLAUDE, {"permissions": rules})
    connect("claude-code", "--search")
    tidegate("init", "--yes")
    assert findings() == []
    app = window(Path.cwd(), client="claude-code")
    assert app.tools().keys() == {"search_tools", "call_tools"}
    assert [tool for tool in ("get_a", "get_b", "get_c", "get_d") if f"{tool} ran" in batch(tool)] == ["get_c"]
    assert "/approvals/" in batch("get_b")
    found = text_of(app.call("search_tools", query="get a value"))
    assert ("db__get_c" in found, "db__get_a" in found) == (True, False)

    connect("claude-code", "--no-search")
    assert "--search" not in servers_of("claude-code")["tidegate"]["args"]
    assert "get_a ran" not in batch("get_a")  # This window is still behind the search.


def test_search_is_refused_if_only_the_app_can_apply_a_rule(tidegate, home):
    opencode(home, agent={"plan": {"permission": {"db_get_a": "deny"}}})
    before = apps_files(home)
    assert "only opencode can apply the rule" in tidegate("connect", "opencode", "--search", "--yes", status=1).err
    assert apps_files(home) == before


def test_init_suggests_search_only_for_a_list_that_is_very_large_for_the_app(tidegate):
    give("windsurf", **{f"s{number}": {"command": f"server-{number}"} for number in range(12)})
    give("zed")
    told = tidegate("init", "--yes").err
    assert "`tidegate connect windsurf --search`" in told
    assert "zed --search" not in told
    give("zed", **{f"t{number}": {"command": f"other-{number}"} for number in range(6)})
    assert "`tidegate connect zed --search`" in tidegate("init", "--yes").err
