"""Setting a tool's labels in YAML, JSON and TOML of any layout."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tidegate.config import ConfigError
from tidegate.config.editing.labels import with_values

LABELS = {"effect": "send", "destinations": ["to", "cc"]}
KEYS = "servers", "a", "tools", "t"

YAML_ENTRIES = [
    "  a:  # note\n    command: x  # note\n",
    "  a:\n    command: x\n    args:\n    - one  # note\n",
    "  a:\n    command: |\n      x\n\n",
    "  a:\n    command: x\n    cwd:\n",
    "  a:\n    tools:  # note\n    # note\n    command: x\n",
    "  a:\n    tools: ~\n",
    "  a:\n    tools: {}  # note\n",
    "  a:\n    tools:\n      t:\n      u: {hide: true}\n",
    "  a:\n    tools:\n      't':\n        effect: 'read'  # note\n",
    "  a:\n    tools:\n      t:\n        effect:\n        destinations:  # note\n        - x\n        - y\n",
    "  a: {command: x, tools: {t: {effect: read, destinations: [x]}}}  # note\n",
    "  a: {\n    command: x,  # note\n  }\n",
    "  a: {tools: , command: é😀}\n",
    "  a: *base  # note\n",
    "  a:\n    <<: *base\n    cwd: x\n",
    "  a:\n    tools: *tools\n",
    "  a:\n    tools:\n      t: *tool\n",
    "  a:\n    tools:\n      <<: *tools\n",
    "  a: &x  # note\n    command: |\n      x\n    tools:\n      t: {effect: read}\n  y: *x\n",
    "  a: &x {command: x}\n  y: {<<: *x, cwd: y}\n",
    "  a:\n    tools: &x\n      t: &z\n        effect: read\n      u: *z\n  y: {tools: *x}\n",
    "  a:\n    tools:\n      t:\n        effect: &x read\n  y: {effect: *x}\n",
    "  a: &unused\n    command: x\n",
]
BASE = "# note\nservers:\n  base: &base\n    pin: false\n    tools: &tools\n      t: &tool {rate: 5/s}\n"


def expected_from(config, section="servers"):
    entry = config[section]["a"]
    tools = entry.get("tools") or {}
    entry = entry | {"tools": tools | {"t": (tools.get("t") or {}) | LABELS}}
    return config | {section: config[section] | {"a": entry}}


@pytest.mark.parametrize("entry", YAML_ENTRIES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_in_yaml_only_that_tool_changes_and_comments_and_line_ends_stay(entry, line_end):
    for rest in ("", "\n  # note\n  last: {command: z}\nguard: {}"):
        text = (BASE + entry + rest).replace("\n", line_end)
        edited = with_values(Path("tidegate.yaml"), text, KEYS, LABELS)
        read = YAML(typ="safe", pure=True).load
        assert read(edited) == expected_from(read(text))
        assert edited.count("# note") == text.count("# note")
        assert edited.count("\n") == edited.count(line_end)
        assert with_values(Path("tidegate.yaml"), edited, KEYS, LABELS) == edited


def test_a_server_that_others_share_through_an_anchor_goes_on_sharing():
    text = "servers:\n  a: &a\n    command: x\n  b: *a\n"
    assert with_values(Path("tidegate.yaml"), text, KEYS, {"effect": "read"}) == (
        "servers:\n  a:\n    <<: &a\n      command: x\n    tools:\n      t: {effect: read}\n  b: *a\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "[s.a] # note\ncommand = 'x' # note\n\n# note\n[other]\nk = 1",
        "[s.a]\ncommand = 'x'\n[s.a.tools.t] # note\n[s.b]\ncommand = 'y'\n",
        "[s.a.tools.t]\neffect = 'read' # note\napproval_mode = 'prompt'\n[s.a]\ncommand = 'x'\n",
        "[s.a.tools]\nt = { effect = 'read', hide = false } # note\n",
        "[s.a]\ntools.u.hide = true # note\n",
        "[s.a]\ntools.t.hide = false # note\ncommand = 'x'\n",
        "[s]\na = { command = 'x', args = ['y'], timeout = 1.50 } # note\n",
        "s.a.command = 'x' # note\n",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_in_toml_only_that_tool_changes_and_comments_and_line_ends_stay(text, line_end):
    text = text.replace("\n", line_end)
    edited = with_values(Path("config.toml"), text, ("s", *KEYS[1:]), LABELS)
    assert tomllib.loads(edited) == expected_from(tomllib.loads(text), "s")
    assert edited.count("# note") == text.count("# note")
    assert edited.count("\n") == edited.count(line_end)


def test_a_comment_that_an_edit_would_lose_stops_it():
    text = "[servers]\na = { args = [\n  'x', # note\n] }\n"
    with pytest.raises(ConfigError, match="cannot be edited safely"):
        with_values(Path("config.toml"), text, KEYS, LABELS)


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_a_tools_name_stays_text_in_every_format(name):
    for file, text, read in (
        ("tidegate.yaml", "servers:\n  a:\n    command: x\n", YAML(typ="safe", pure=True).load),
        ("config.toml", "[servers.a]\ncommand = 'x'\n", tomllib.loads),
    ):
        edited = with_values(Path(file), text, (*KEYS[:-1], name), LABELS)
        assert read(edited)["servers"]["a"]["tools"] == {name: LABELS}
