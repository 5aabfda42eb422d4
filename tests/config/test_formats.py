import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tidegate.config import ConfigError, load_config
from tidegate.config.formats import jsonc

JSONC = """\
// Servers
{ /* c, ] */ "servers": {
    "a": {"url": "https://x.example//y", "headers": {"X": "/* kept */,}"}, // ]
    },
  }, /* "mcpServers": {} */
}
"""
TOML = """\
# Servers
notes = '''
[mcp_servers.decoy]
'''
when = 2026-01-01 10:00:00
[[history]]
size = [[1, 2], {a = "]"}]
[mcp_servers.a]
url = "https://x.example//y"  # ]
http_headers = { X = "/* kept */,}" }
"""
YAML = """\
# Servers
servers:
  a:
    url: https://x.example//y
    headers: {X: "/* kept */,}"}
"""


@pytest.mark.parametrize("text", [JSONC, TOML, YAML], ids=["jsonc", "toml", "yaml"])
@pytest.mark.parametrize("name", ["servers", "a.json", "a.toml", "a.yaml", "mcp.json.bak"])
def test_a_file_saved_on_windows_is_read_whatever_it_is_called(load, text, name):
    servers = load(text.replace("\n", "\r\n").encode("utf-8-sig"), name).servers
    assert list(servers) == ["a"]
    assert servers["a"].address.url == "https://x.example//y"
    assert servers["a"].address.headers == {"X": "/* kept */,}"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tidegate.yaml", "{servers: {a: {command: x, args: [1.10, true, 1e3]}}}"),
        ("mcp.json", '{"mcpServers": {"a": {"command": "x", "args": [1.10, true, 1e3]}}}'),
        ("config.toml", 'mcp_servers.a = {command = "x", args = [1.10, true, 1e3]}'),
    ],
)
def test_scalars_keep_their_spelling(load, name, text):
    assert load(text, name).servers["a"].address.args == ("1.10", "true", "1e3")


@pytest.mark.parametrize(
    ("name", "text", "start"),
    [
        ("a.json", '/* a\nb */ {"servers": {\n"a": {"command": "C:\\x"}}}', "3: invalid JSON"),
        ("a.json", '{"servers": {\n"a": {}\n\n', "2: the JSON ends too early"),
        ("a.json", '{"servers": {\n"a": {},\n"a": {}}}', "3: duplicate key `a`"),
        ("a.json", '{"servers": {"a": {"command": "x", "args": [\n"-y",\n{}]}}}', "3: `args`"),
        ("a.json", '{"a":' * 5000, "1: the file is nested too deeply"),
        ("a.json", "```json\n{}\n```", "1: the line has a Markdown fence"),
        ("a.json", "{\n\u201cservers\u201d: {}}", "2: the line has curly quotes"),
        ("a.yaml", "public_url:\xa0x\nservers: {}", "1: the line has a no-break space"),
        ("a.json", "[]", "1: the file holds a list"),
        ("a.json", "{}", "1: the file lists no MCP servers"),
        ("a.json", "\n", "1: the file is empty"),
        ("a.json", b'{\n"caf\xe9": 1}', "2: this is not UTF-8"),
        ("a.toml", "[mcp_servers.a]\n\ncommand = npx", "3: invalid TOML"),
        ("a.toml", "[mcp_servers.a]\n[mcp_servers.a]\n", "2: invalid TOML: duplicate"),
        ("a.toml", '[mcp_servers."a.b"]\ncommand = """\nx"""\nargs = [\n"",\n[]]', "6: `args`"),
        ("a.toml", TOML + "[mcp_servers.a.tools.t]\nalias = '!'", "12: this `alias`"),
        ("a.yaml", "servers:\n\ta: 1", "2: invalid YAML: found a tab"),
        ("a.yaml", 'servers:\n  a:\n    command: "x\n    args: []\n', "3: invalid YAML"),
        ("a.yaml", "servers:\n  a:\n    args: [x\n    command: y\n", "3: invalid YAML"),
        ("a.yaml", "servers:\n  a: {command: x}\n  a: {command: y}", "3: duplicate key `a`"),
        ("a.yaml", "servers:\n  a: !!python/name:os.system x", "2: `a` holds a string"),
        ("a.yaml", "servers:\n  a: &a\n    <<: *a", "3: a mapping is merged into itself"),
        ("a.yaml", '{\n"servers": {\n"a": {}\n"b": {}}}', "4: invalid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_its_line(refusal, name, text, start):
    assert refusal(text, name).startswith(start)


def test_a_missing_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.json: cannot read the file: No such file"):
        load_config(tmp_path / "gone.json")


def test_yaml_anchors_and_merges_are_followed(load):
    server = load("""
        servers:
          a: &base {command: x, timeout: 5s, isolation: shared}
          b: {<<: *base, timeout: 7s}
    """).servers["b"]
    assert (server.address.program, server.timeout, server.isolation) == ("x", 7, "shared")


def plain(node):
    if node.kind == "mapping":
        return {member.name: plain(member) for member in node.members()}
    if node.kind == "list":
        return [plain(item) for item in node.items()]
    return node.raw_text if node.kind == "string" else json.loads(node.raw_text)


TEXTS = st.text('"\\/*,:]} \naé', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@given(VALUES, st.sampled_from([" ", ' // ", ]\n', '/* " // } */']))
def test_comments_between_tokens_never_change_a_json_value(value, comment):
    text = json.dumps(value, separators=(f",{comment}", f"{comment}:"))
    assert plain(jsonc.parse(Path("a.json"), f"[{text},{comment}]")) == [value]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([JSONC, TOML, YAML]),
    st.integers(0, 170),
    st.integers(0, 6),
    st.text("\"'\\/*&!,.:=[]{}$#?|%-\n\t\0 a1", max_size=3),
)
def test_a_damaged_file_raises_nothing_but_a_config_error(load, text, start, cut, inserted):
    with suppress(ConfigError):
        load(text[:start] + inserted + text[start + cut :], "servers")
