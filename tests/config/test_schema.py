import json
import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from tests.support.gateway import run_tidegate
from tests.support.paths import ROOT
from tidegate.config import ConfigError
from tidegate.config.model import json_schema

VALIDATOR = Draft7Validator(json_schema())
ENVIRON = {"N": "20", "MODE": "strict", "FLAG": "yes", "HOST": "example.com"}


def with_server(text):
    return f"servers:\n  s:\n    {text}"


def on_server(text):
    return with_server(f"url: http://localhost/mcp\n    {text}")


def on_top(text):
    return f"{on_server('')}\n{text}"


def faults_in(config):
    return [error.message for error in VALIDATOR.iter_errors(config)]


def parsed(text):
    return YAML(typ="safe", pure=True).load(text)


def keys_in(schema):
    if isinstance(schema, dict) and schema.get("additionalProperties") is False:
        yield from schema["properties"].items()
    for child in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(child, dict | list):
            yield from keys_in(child)


def test_the_command_prints_a_valid_schema_in_which_every_key_is_described():
    printed = json.loads(run_tidegate("schema").stdout)
    Draft7Validator.check_schema(printed)
    assert printed == json_schema()
    described = {key: "description" in shape for key, shape in keys_in(printed)}
    assert described["max_output"] and described["jwks_url"] and all(described.values())


def test_every_example_in_the_manual_is_valid():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"^```yaml\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert examples
    for example in examples:
        assert faults_in({"servers": {}} | parsed(example)) == [], example


@pytest.mark.parametrize(
    "text",
    [
        "servers:",
        "mcpServers: {s: {command: cat, disabled: false}}",
        with_server("{command: cat, args: [8080, true, 1.10, ~], env: {A: 1, B: null}, cwd: ~}"),
        with_server("{command: cat, url: null, sandbox: true}"),
        with_server('{command: cat, sandbox: {read: /srv, write: [], network: "${FLAG}"}}'),
        with_server("command: cat\n    sandbox:"),
        with_server("url: https://${HOST}/mcp"),
        on_server("timeout: 90\n    max_timeout: 1.5 H\n    idle_timeout: ${N}m"),
        on_server("max_output: 20KB\n    rate: 10 per minute\n    total_rate: 5/30seconds"),
        on_server("reads: private\n    effect: Send\n    destinations: to\n    pin: no"),
        on_server("auth: key\n    known_as: GitHub\n    may_ask: []\n    prefix: ''"),
        on_server("auth: {type: client-credentials, client_id: 7, client_secret: x, scopes: a b}"),
        on_server("tools:\n      empty:\n      other: {hide: '${FLAG}', reads: [], alias: 12}"),
        on_top("guard:\n  mode: ${MODE}\n  approvers: self\n  trusted: 4711"),
        on_top("guard: {approvers: {allow: [self, {group: ops}], clear: null}}"),
        on_top("access: [{allow: '*', to: {user: ada}, when: true}]\nprofiles: {p: s__*}"),
        on_top("limits: {max_name: '${N}', max_message: 1_000_000}\naudit: {keep: 90d}\nauth:"),
    ],
)
def test_short_forms_units_and_placeholders_pass_as_they_do_in_the_gateway(load, text):
    load(text, **ENVIRON)
    assert faults_in(parsed(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "guard: {mode: strict}",
        with_server("{comand: cat}"),
        with_server("{prefix: x}"),
        with_server("{command: cat, args: -y}"),
        with_server("{command: cat, sandbox: {netwrk: true}}"),
        with_server("{command: cat, sandbox: maybe}"),
        with_server("url: localhost:3000"),
        on_server("command: cat"),
        on_server("timeout: soon"),
        on_server("timeout: 0"),
        on_server("max_output: 20kiloB"),
        on_server("rate: 10"),
        on_server("rate: 10/fortnight"),
        on_server("isolation: Shared"),
        on_server("reads: [privat]"),
        on_server("auth: {type: key, heder: X-Key}"),
        on_server("tools: {send: {efect: send}}"),
        on_server("tools: {send: {approve: true}}"),
        on_top("gaurd: {}"),
        on_top("guard: {mode: stict}"),
        on_top("guard: {approvers: {aprove: self}}"),
        on_top("limits: {max_ouput: 1MB}"),
        on_top("auth: {keys: [{key: 0123456789abcdef}]}"),
        on_top("auth: {clients: [{id: ide, redirect_uri: x}]}"),
        on_top("access: [{allow: s__*}]"),
        on_top("access: [{allow: s__*, deny: s__a, to: '*'}]"),
        on_top("access: [{allow: s__*, to: support}]"),
    ],
)
def test_a_typo_is_refused_as_it_is_by_the_gateway(load, text):
    with pytest.raises(ConfigError):
        load(text)
    assert faults_in(parsed(text))
