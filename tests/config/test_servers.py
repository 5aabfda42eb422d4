import pytest

from tidegate.config import Command, ServerConfig, ToolConfig


def server_with(*lines):
    """A config whose given lines begin on line 3."""
    return "servers:\n  a:\n" + "".join(f"    {line}\n" for line in lines)


def test_every_setting_of_a_server_is_read(load, tmp_path):
    config = load("""
        servers:
          my files:
            type: stdio
            command: ./bin/files
            args: [007, 2026-01-01, null, ~, ~/docs, a~/b]
            env: {DEBUG: true, HTTPS_PROXY: null}
            cwd: work
            prefix: ""
            isolation: user
            timeout: 500ms
            max_timeout: 5m
            start_timeout: 30
            idle_timeout: 1.5h
            tools: {read: {alias: cat}, purge: {hide: true}}
    """)
    assert config.servers["my files"] == ServerConfig(
        name="my files",
        address=Command(
            f"{tmp_path}/work/bin/files",
            ("007", "2026-01-01", "null", f"{tmp_path}/home", f"{tmp_path}/home/docs", "a~/b"),
            {"DEBUG": "true", "HTTPS_PROXY": None},
            tmp_path / "work",
        ),
        prefix="",
        isolation="user",
        timeout=0.5,
        max_timeout=300,
        given_timeouts=frozenset({"timeout", "max_timeout"}),
        start_timeout=30,
        idle_timeout=5400,
        tools={"read": ToolConfig(alias="cat"), "purge": ToolConfig(hide=True)},
    )


def test_a_whole_command_line_is_split_unless_it_names_a_file(load, tmp_path):
    address = load(server_with("command: npx -y 'my server'")).servers["a"].address
    assert address == Command("npx", ("-y", "my server"), cwd=tmp_path)
    (tmp_path / "my server").touch()
    address = load(server_with("command: ./my server")).servers["a"].address
    assert address == Command(f"{tmp_path}/my server", cwd=tmp_path)


@pytest.mark.parametrize(("line", "both"), [("timeout: 2h", 7200), ("max_timeout: 10s", 10)])
def test_the_default_of_one_timeout_gives_way_to_the_other(load, line, both):
    server = load(server_with("command: x", line)).servers["a"]
    assert (server.timeout, server.max_timeout) == (both, both)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("command: x", "isolaton: user", "Did you mean `isolation`?"),
        ("url: http://h", "sandbox: {network: false}", "cannot be put in a `sandbox`"),
        ("command: x", "tools: {t: {approve: never}}", "takes only `always`"),
        ("command: x", "reads: [privat]", "Did you mean `private`"),
        ("command: x", "tools: {t: {effect: write}}", "Use read, fetch, send"),
        ("command: x", "tools: {t: {destinations: 'to, cc'}}", "no path to an argument"),
        ("command: x", "tools: {t: {hidden: true}}", "Did you mean `hide`?"),
        ("command: x", "tools: {t: {hide: maybe}}", "neither true nor false"),
        ("command: x", "tools: {t: {alias: a.b}}", "1 to 64"),
        ("command: x", "tools: {t: {alias: tidegate__t}}", "reserved"),
        ("command: x", "tools: {t: {alias: v}, u: {alias: v}}", "already belongs"),
        ("command: x", "prefix: tidegate", "reserved"),
        ("command: x", "isolation: none", "client, user or shared"),
        ("command: x", "timeout: soon", "not a duration"),
        ("command: x", "timeout: -1", "not a duration"),
        ("command: x", "args: -y", "not a list"),
        ("command: x", 'args: ["a\\0"]', "NUL"),
        ("command: x", "url: http://h", "both"),
        ("command: x", "type: sse", "does not go with"),
        ("command: x", "headers: {A: b}", "no effect"),
        ("url: http://h", 'headers: {A: "b\\r\\nC: d"}', "line break"),
        ("url: http://h", "headers: {A: Bearer\xa0b}", "invisible"),
        ("url: http://h", "headers: {A: b, a: c}", "duplicate header"),
        ("type: http", "url: ws://h", "ws://, which is not supported"),
        ("type: http", "url: localhost:80/mcp", "not an HTTP URL"),
        ("type: http", "url: http:///mcp", "no valid host"),
        ("type: http", "url: http://h:99999", "no valid host"),
    ],
)
def test_a_wrong_setting_is_refused_at_its_line(refusal, first, second, expected):
    message = refusal(server_with(first, second))
    assert message.startswith("4: ")
    assert expected in message


def test_only_the_empty_prefix_can_be_shared(load, refusal):
    text = "servers:\n  a: {command: x, prefix: P}\n  b: {command: x, prefix: P}"
    assert refusal(text).startswith("3: servers `a` and `b` have the same prefix")
    assert list(load(text.replace("P", '""')).servers) == ["a", "b"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${SET}-${SET}", "v-v"),
        ("${UNSET:-a:b}", "a:b"),
        ("${EMPTY:-d}${EMPTY}", "d"),
        ("${UNSET:-${SET}}", "v"),
        ("${file:token}", "from a file"),
        ("$${SET} $SET $$", "${SET} $SET $$"),
        ("${TRICK}", "${SET}"),
    ],
)
def test_placeholders_are_replaced_once(load, tmp_path, written, meant):
    (tmp_path / "token").write_bytes(b"from a file\r\n")
    config = load(server_with("command: x", f"args: ['{written}']"), SET="v", EMPTY="", TRICK="${SET}")
    assert config.servers["a"].address.args == (meant,)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${UNSET}", "UNSET is not set"),
        ("${file:gone}", "No such file"),
        ("${command:pick}", "unknown placeholder ${command:pick}"),
        ("${OPEN", "never closed"),
    ],
)
def test_an_unresolved_placeholder_is_a_named_error(refusal, written, expected):
    assert expected in refusal(server_with("command: x", f"args: ['{written}']"))


def test_a_commands_secrets_are_collected_but_not_its_paths(load, tmp_path):
    config = load(
        """
        servers:
          a:
            command: x
            args: [--api-key, one, --token=two, --header, "Authorization: Bearer three",
                   "postgres://u:f%40ur@db/x", --root, "${HOME}", --level, debug]
            env: {GITHUB_PAT: five, OTHER: "${V}", KEY_FILE: /, PATH: /bin, SECRET: /s1x, A: b}
            timeout: ${WAIT}
          b: {command: x}
        """,
        V="seven",
        WAIT="9s",
    )
    assert config.servers["a"].secrets == {
        *("one", "two", "Bearer three", "three", "f%40ur", "f@ur", "five", "/s1x", "seven")
    }
    assert config.servers["b"].secrets == set()


def test_a_remotes_secrets_are_collected_and_kept_out_of_its_repr(load):
    config = load(server_with("url: https://u:s-one@h/mcp?k=s-two", "headers: {A: Basic s-three}"))
    assert config.servers["a"].secrets == {"s-one", "s-two", "Basic s-three", "s-three"}
    assert "s-t" not in repr(config)


@pytest.mark.parametrize(
    "lines",
    [
        ["url: ftp://u:hunter2@h"],
        ["url: http://h:hunter2"],
        ["url: http://h", "headers: {Authorization Bearer hunter2}"],
        ["url: http://h", 'headers: {A: "hunter2\\nx"}'],
        ["command: x", "env: {TOKEN=hunter2}"],
        ["command: x", "env: {TOKEN: *hunter2}"],
        ["command: x", "env: {TOKEN: !hunter2 }"],
        ["command: x", "env: {TOKEN: 'a${hunter2!}'}"],
        ["{url:http://u:hunter2@h}"],
    ],
)
def test_an_error_never_repeats_a_secret(refusal, lines):
    assert "hunter2" not in refusal(server_with(*lines))


@pytest.mark.parametrize(
    "entry",
    [
        """args: [--config, '{"apiKey":"s-hidden"}']""",
        """env: {HEADERS: '{"Authorization": "Bearer s-hidden"}'}""",
        "env: {DATABASE: 'Server=db;User Id=sa;Password=s-hidden;'}",
        "env: {API_KEYS: s-hidden}",
    ],
)
def test_a_secret_is_found_inside_a_longer_value(load, entry):
    assert "s-hidden" in load(f"servers: {{a: {{command: x, {entry}}}}}").servers["a"].secrets


def test_may_ask_takes_the_three_capabilities_and_nothing_else(load, refusal):
    assert load("servers: {a: {command: x, may_ask: []}}").servers["a"].may_ask == set()
    assert "elicitation, sampling" in str(refusal("servers: {a: {command: x, may_ask: [root]}}"))
