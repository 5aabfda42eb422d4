import json

import pytest

from tidegate.config import Command, Remote, ToolConfig


def mcp_json(**servers):
    return json.dumps({"mcpServers": servers}, indent=1)


def test_vs_code_inputs_env_file_and_workspace_are_translated(load, tmp_path):
    (tmp_path / ".env").write_text("# c\nexport A='from file'\nB=loses\n", encoding="utf-8-sig")
    config = load(
        """{
          "inputs": [{"id": "api-key"}, {"id": "region", "default": "eu"}],
          "servers": {"a": {
            "command": "x", "envFile": "${workspaceFolder}/.env", "dev": {"watch": "*"},
            "args": ["${input:api-key}", "${input:region}", "${userHome}${/}${env:V}"],
            "env": {"B": 1, "C": null},
          }},
        }""",
        ".vscode/mcp.json",
        TIDEGATE_INPUT_API_KEY="k",
        V="v",
    )
    assert config.servers["a"].address == Command(
        "x", ("k", "eu", f"{tmp_path}/home/v"), {"A": "from file", "B": "1", "C": None}, tmp_path
    )
    assert "from file" in config.servers["a"].secrets


@pytest.mark.parametrize(
    "nesting",
    ['"mcp": {"servers": {"a": {"command": "x"}}}', '"mcp.servers": {"a": {"command": "x"}}'],
)
def test_servers_are_found_among_an_editors_settings(load, nesting):
    text = f'{{"font": 1, "font": 2, "auth": "none", "profiles": [], {nesting}}}'
    assert list(load(text, "settings.json").servers) == ["a"]


def test_a_user_wide_file_works_in_the_current_folder(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load(mcp_json(a={"command": "x"}), "home/.cursor/mcp.json")
    assert config.servers["a"].address.cwd == tmp_path


def test_claude_code_adds_the_current_projects_servers_to_the_users(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here = {"mcpServers": {"b": {"command": "local"}}, "disabledMcpServers": ["c"]}
    text = json.dumps(
        {
            "history": [{"display": "// not a comment, }"}] * 50_000,
            "mcpServers": {name: {"command": "user"} for name in "abc"},
            "projects": {str(tmp_path): here, "/other": {"mcpServers": {"d": {"command": "x"}}}},
        }
    )
    config = load(text, ".claude.json")
    programs = {name: server.address.program for name, server in config.servers.items()}
    assert programs == {"a": "user", "b": "local"}
    assert "project /other" in config.notes[0]


def test_from_elsewhere_only_a_sole_project_is_served(load, refusal):
    project = {"mcpServers": {"a": {"command": "x"}}}
    config = load(json.dumps({"projects": {"/one": project, "/two": {}}}), ".claude.json")
    assert str(config.servers["a"].address.cwd) == "/one"
    both = json.dumps({"projects": {"/one": project, "/two": project}})
    assert "one of 2 projects" in refusal(both, ".claude.json")


def test_codex_fields_that_name_variables_are_translated(load):
    config = load(
        """
        [profiles.fast]
        model = "m"
        [mcp_servers.local]
        command = "x"
        env_vars = ["A", {name = "B", source = "local"}, "UNSET"]
        startup_timeout_ms = 1500
        tool_timeout_sec = 2000
        enabled_tools = ["read", "write"]
        disabled_tools = ["write"]
        [mcp_servers.local.env]
        C = "$A"
        [mcp_servers.remote]
        url = "https://h/mcp"
        bearer_token_env_var = "A"
        http_headers = {X-Fixed = "f"}
        env_http_headers = {X-Set = "B", X-Unset = "UNSET"}
        [mcp_servers.off]
        enabled = false
        """,
        "config.toml",
        A="a",
        B="b",
    )
    local, remote = config.servers.values()
    assert local.address.env == {"A": "a", "B": "b", "C": "$A"}
    assert (local.start_timeout, local.timeout) == (1.5, 2000)
    assert (local.only_tools, local.tools) == ({"read", "write"}, {"write": ToolConfig(hide=True)})
    assert remote.address.headers == {"X-Fixed": "f", "X-Set": "b", "Authorization": "Bearer a"}


def test_gemini_expands_bare_variables_and_counts_milliseconds(load):
    servers = {
        "a": {"command": "x", "env": {"A": "<$V>", "B": "%V%", "C": "pa$word"}, "timeout": 500},
        "b": {"url": "http://old", "httpUrl": "http://new", "includeTools": []},
        "c": {"command": "x"},
    }
    text = json.dumps({"mcpServers": servers, "mcp": {"excluded": ["c"]}})
    a, b = load(text, "copy.json", V="v").servers.values()
    assert (a.address.env, a.timeout) == ({"A": "<v>", "B": "v", "C": "pa$word"}, 0.5)
    assert (b.address, b.only_tools) == (Remote("http://new"), set())


def test_both_of_zeds_forms_are_read_and_extensions_skipped(load):
    config = load(
        """{"context_servers": {
          "new": {"source": "custom", "command": "x", "args": ["1"], "env": {"A": "b"}},
          "old": {"command": {"path": "x", "args": ["1"], "env": {"A": "b"}}, "settings": {}},
          "extension": {"settings": {}},
        }}""",
        "settings.json",
    )
    new, old = config.servers.values()
    assert new.address == old.address
    assert (old.address.program, old.address.args, old.address.env) == ("x", ("1",), {"A": "b"})
    assert ":4: skipped server `extension`" in config.notes[0]


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({"timeout": 120000}, 120),
        ({"timeout": 30}, 30),
        ({"timeout": 1800, "autoApprove": []}, 1800),
        ({"timeout": "1000s"}, 1000),
        ({"timeout": 0}, 60),
    ],
)
def test_a_timeout_is_read_in_its_clients_unit(load, settings, seconds):
    config = load(mcp_json(a={"serverUrl": "http://h", **settings}), "mcp.json")
    assert config.servers["a"].timeout == seconds


def test_a_shell_keeps_its_own_variables(load):
    script = 'for f in *; do echo $HOME "${f%.*}" ${f} ${OWN} ${env:V}; done'
    entry = {"command": "/bin/sh", "args": ["-c", script, "$HOME"], "env": {"OWN": "$HOME"}}
    address = load(mcp_json(a=entry), ".mcp.json", V="v", OWN="not this").servers["a"].address
    assert address.args == ("-c", script.replace("${env:V}", "v"), "$HOME")
    assert address.env == {"OWN": "$HOME"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"url": "http://h", "headers": {"A": "${TOKEN}"}}, "TOKEN is not set"),
        ({"url": "http://h", "headers": {"A": "${env:TOKEN}"}}, "TOKEN is not set"),
        ({"url": "http://h", "headers": {"A": "${input:t}"}}, "TIDEGATE_INPUT_T"),
        ({"url": "http://h", "bearer_token_env_var": "sk-123"}, "not its value"),
        ({"url": "unix:///tmp/s"}, "unix://"),
        ({"type": "ws", "url": "ws://h"}, "not supported"),
        ({"command": "x", "envFile": "gone.env"}, "cannot read"),
        ({"command": "x", "sandbox": {"filesystem": {}}}, "unknown key"),
        ({"command": 5}, "names no program"),
        ({"args": []}, "no `command` or `url`"),
        ("npx", "where a mapping belongs"),
    ],
)
def test_a_bad_entry_costs_only_itself(load, refusal, entry, expected):
    text = f'{{"mcpServers": {{"good": {{"command": "x"}},\n"bad": {json.dumps(entry)}}}}}'
    config = load(text, "mcp.json")
    assert list(config.servers) == ["good"]
    assert "mcp.json:2: " in config.unusable["bad"]
    assert expected in config.unusable["bad"]
    assert expected in refusal(mcp_json(bad=entry), "mcp.json")
    assert expected in refusal(text, "tidegate.yaml")


def test_disabled_entries_and_this_gateway_are_skipped(load):
    text = mcp_json(
        off={"command": "${UNSET}", "disabled": True},
        tidegate={"url": "http://127.0.0.1:8720/mcp"},
        itself={"command": "uvx", "args": ["tidegate", "stdio", "mcp.json"]},
        another={"command": "tidegate", "args": ["stdio", "other.json"]},
    )
    config = load(text, "mcp.json")
    assert (list(config.servers), config.unusable, len(config.notes)) == (["another"], {}, 3)


def test_a_headers_helper_is_never_run(load, tmp_path):
    config = load(mcp_json(a={"url": "http://h", "headersHelper": f"touch {tmp_path}/ran"}), "m.json")
    assert "never run" in config.notes[0]
    assert not (tmp_path / "ran").exists()


VS_CODE_RULES = {"filesystem": {"allowWrite": ["/srv"]}, "network": {"allowedDomains": ["a.test"]}}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sandboxEnabled": True}, "tidegate.yaml with a sandbox"),
        ({"sandboxEnabled": "True", "sandbox": False}, "tidegate.yaml with a sandbox"),
        ({"sandboxEnabled": True, "sandbox": VS_CODE_RULES}, "tidegate.yaml with a sandbox"),
        ({"sandbox": VS_CODE_RULES}, "VS Code's rules"),
        ({"experimental_environment": "remote"}, "another environment"),
        ({"environment_id": "box"}, "another environment"),
    ],
)
def test_a_command_that_its_app_confines_is_not_served_unconfined(load, keys, said):
    free = {"command": "y", "sandboxEnabled": False, "environment_id": "local"}
    servers = {"a": {"command": "x"} | keys, "free": free}
    config = load(json.dumps({"servers": servers, "sandbox": VS_CODE_RULES}), ".vscode/mcp.json")
    assert list(config.servers) == ["free"] and said in config.unusable["a"]


def test_with_a_sandbox_of_ours_it_is_served_in_that(load):
    entry = {"command": "x", "sandboxEnabled": True, "sandbox": {"read": ["/srv"]}}
    sandbox = load(mcp_json(a=entry), "mcp.json").servers["a"].address.sandbox
    assert (list(map(str, sandbox.read)), sandbox.write) == (["/srv"], ())


GOOSE = """
    GOOSE_MODEL: small
    extensions:
      developer: {enabled: true, type: builtin, name: developer}
      off: {enabled: false, type: stdio, cmd: x}
      local:
        enabled: true
        type: stdio
        cmd: x
        args: ["${kept}"]
        envs: {A: 1}
        env_keys: [B]
        timeout: 1200
        available_tools: [read]
      remote:
        type: streamable_http
        uri: https://h/mcp
        headers: {Authorization: "Bearer ${B}"}
        env_keys: [B]
        available_tools: []
    """


def test_gooses_extensions_are_read_but_for_its_own(load):
    local, remote = load(GOOSE, "config.yaml", B="b").servers.values()
    assert (local.address.args, local.address.env) == (("${kept}",), {"A": "1", "B": "b"})
    assert (local.timeout, local.only_tools) == (1200, {"read"})
    assert (remote.address, remote.only_tools) == (Remote("https://h/mcp", {"Authorization": "Bearer b"}), None)


def test_both_of_opencodes_forms_are_read(load, tmp_path):
    (tmp_path / "key").write_text("k\n")
    first = {"type": "remote", "url": "https://h/{env:V}{env:UNSET}", "headers": {"A": "{file:key}"}}
    second = {"type": "local", "command": ["x", "y"], "timeout": {"startup": 5000, "execution": 500}}
    servers = {"a": first, "servers": {"b": second, "c": second | {"disabled": True}}}
    b, a = load(json.dumps({"mcp": servers, "experimental": {"mcp_timeout": 9000}}), "o.json", V="v").servers.values()
    assert (a.address, a.timeout) == (Remote("https://h/v", {"A": "k"}), 9)
    assert (b.address.program, b.address.args, b.start_timeout, b.timeout) == ("x", ("y",), 5, 0.5)


def test_a_file_with_no_wrapper_may_name_its_servers_like_our_settings(load):
    text = json.dumps({"$schema": "x", "database": {"command": "x"}, "search": {"url": "http://h"}})
    assert list(load(text, ".mcp.json").servers) == ["database", "search"]


def test_a_command_among_other_settings_is_no_server(refusal):
    assert "lists no MCP servers" in refusal('{"statusLine": {"command": "x"}}', "settings.json")


def test_clines_timeout_is_in_seconds_however_large(load):
    entry = {"transport": {"type": "streamableHttp", "url": "http://h"}, "timeout": 1800}
    assert load(mcp_json(a=entry), "cline_mcp_settings.json").servers["a"].timeout == 1800


APPS_OWN = {
    "tools": {"read": {"approval_mode": "approve", "required": True, "approve": {"when": "x"}}, "write": "ask"},
    "isolation": "worktree",
    "prefix": {"tools": True},
    "pin": "1.2.3",
    "rate": {"burst": 5},
    "timeout": {"idle": 5},
    "later": [{"deep": {"er": None}}],
}


@pytest.mark.parametrize(("name", "section"), [("mcp.json", "mcpServers"), (".vscode/mcp.json", "servers")])
def test_an_apps_own_keys_never_block_its_file(load, name, section):
    settings = {"audit": {"enabled": True}, "guard": True, "database": {"path": "x"}, "access": {"level": "all"}}
    config = load(json.dumps(settings | {section: {"a": {"command": "x"} | APPS_OWN}}), name)
    assert (list(config.servers), config.servers["a"].prefix, config.access) == (["a"], "a", None)
    assert any("took `isolation` for the app's own key" in note for note in config.notes)


@pytest.mark.parametrize(
    "text",
    [
        mcp_json(a={"command": "x", "tools": {"send": {"approve": "alway"}}}),
        json.dumps({"guard": {"mdoe": "strict"}, "mcpServers": {}}),
    ],
)
def test_a_mistyped_restriction_is_not_taken_for_the_apps_own(refusal, text):
    assert "`" in refusal(text, "mcp.json")


def test_gemini_starts_nothing_while_its_enablement_file_is_broken(load, tmp_path):
    (tmp_path / "home/.gemini").mkdir(parents=True)
    (tmp_path / "home/.gemini/mcp-server-enablement.json").write_text("{")
    assert load(mcp_json(a={"command": "x"}), "app/.gemini/settings.json").servers == {}
