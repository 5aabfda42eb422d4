import json

import jsonschema_rs
import pytest

from tests.support.paths import shared_data
from tidegate.catalog.definitions import (
    DefinitionWithheld,
    RepairedDefinition,
    repair_prompt,
    repair_resource,
    repair_template,
    repair_tool,
)

EMPTY = {"type": "object", "properties": {}}


def nest(levels):
    value = {}
    for _ in range(levels):
        value = {"not": value}
    return value


def test_a_sound_tool_keeps_every_field_in_order():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {
            "required": {"type": ["string", "null"], "default": None, "enum": ["a", None]},
            "type": {"const": {"type": "int", "required": None}, "examples": [None]},
            "$ref": {"type": "string", "x-mcp-header": "Region", "pattern": r"^\p{L}(?=a)"},
        },
        "type": "object",
    }
    raw = {
        "x-new": None,
        "description": "use a > b",
        "name": "a b.c",
        "inputSchema": schema,
        "outputSchema": {"type": "array"},
        "annotations": {"readOnlyHint": False, "x": None},
        "icons": [{"src": "data:,", "sizes": ["any"]}],
        "_meta": {"k": None},
    }
    repaired = repair_tool(raw)
    assert json.dumps(repaired.definition) == json.dumps(raw)
    assert repaired.repairs == ()


def test_a_null_required_is_removed_and_reported():
    repaired = repair_tool({"name": "t", "inputSchema": EMPTY | {"required": None}})
    assert repaired.definition["inputSchema"] == EMPTY
    assert repaired.repairs == ("inputSchema: removed a null required",)


@pytest.mark.parametrize("schema", [None, {}, True, [], "", {"type": "object"}, json.dumps(EMPTY)])
def test_an_empty_input_schema_becomes_an_object_without_properties(schema):
    assert repair_tool({"name": "t", "inputSchema": schema}).definition["inputSchema"] == EMPTY


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (None, "not an object"),
        ({"inputSchema": EMPTY}, "name is missing"),
        ({"name": 7}, "name is missing"),
        ({"name": "t", "inputSchema": "see the docs"}, "inputSchema is not an object"),
        ({"name": "t", "inputSchema": {"type": "string"}}, "describes string"),
        ({"name": "t", "inputSchema": nest(490)}, "100 levels"),
        ({"name": "t", "inputSchema": {"anyOf": [{}] * 10_001}}, "10,000 subschemas"),
        ({"name": "t", "inputSchema": {"title": "a" * 1_000_000}}, "1,000,000 bytes"),
        ({"name": "t", "inputSchema": {"anyOf": [{}] * 1_000}}, "too many alternatives"),
        ({"name": "t", "inputSchema": {"properties": {"a": {"$ref": "a.json"}}}}, "never fetched"),
    ],
)
def test_what_cannot_be_repaired_is_withheld_with_the_reason(raw, reason):
    with pytest.raises(DefinitionWithheld, match=reason):
        repair_tool(raw)


def test_references_into_one_large_unknown_keyword_cannot_multiply_it():
    properties = {f"p{n}": {"$ref": "#/x-models" + "/not" * n} for n in range(3)}
    schema = {"properties": properties, "x-models": {"not": {"not": {"title": "a" * 400_000}}}}
    with pytest.raises(DefinitionWithheld, match="copied for its references"):
        repair_tool({"name": "t", "inputSchema": schema})


def test_unusable_optional_fields_cost_only_themselves():
    raw = {
        "name": "t",
        "title": 3,
        "description": "cut \ud83d",
        "inputSchema": EMPTY,
        "outputSchema": {"$ref": "a.json"},
        "annotations": {"title": None, "readOnlyHint": "true", "openWorldHint": "maybe"},
        "icons": [None, {"src": "data:,", "sizes": "48x48", "theme": "blue"}, {}],
        "execution": {"taskSupport": "always"},
        "_meta": [],
        "x-deep": nest(490),
    }
    assert repair_tool(raw).definition == {
        "name": "t",
        "description": "cut \ufffd",
        "inputSchema": EMPTY,
        "annotations": {"readOnlyHint": True},
        "icons": [{"src": "data:,", "sizes": ["48x48"]}],
        "execution": {},
    }


def test_repairs_are_few_and_printable():
    properties = {f"\x1b[{n}m": {"type": "int"} for n in range(50)}
    repairs = repair_tool({"name": "t", "inputSchema": EMPTY | {"properties": properties}}).repairs
    assert repairs[0] == r"inputSchema: corrected type at properties/\x1b[0m"
    assert repairs[20:] == ("and 30 more",)


def test_a_prompts_arguments_are_repaired_singly():
    raw = {"name": "p", "arguments": [{"name": "a", "required": None}, None, "b", {"title": "c"}]}
    assert repair_prompt(raw).definition["arguments"] == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize(
    ("given", "listed"),
    [
        ({"audience": "user", "priority": 5}, {"audience": ["user"]}),
        ({"lastModified": "2026-01-02T03:04:05Z"}, {"lastModified": "2026-01-02T03:04:05Z"}),
        ({"lastModified": "2026-01-02 03:04+0100"}, {"lastModified": "2026-01-02T03:04:00+01:00"}),
        ({"lastModified": "2026-01-02T03:04:05"}, {}),
        ({"lastModified": "2026-02-30T03:04:05Z"}, {}),
    ],
)
def test_a_resources_annotations_become_what_strict_clients_read(given, listed):
    raw = {"uri": "a:b", "name": "n", "size": "12", "annotations": given}
    assert repair_resource(raw).definition == raw | {"size": 12, "annotations": listed}


@pytest.mark.parametrize("repair", [repair_resource, repair_template])
def test_a_resource_without_an_address_is_withheld(repair):
    with pytest.raises(DefinitionWithheld, match="its uri"):
        repair({"name": "n"})


def test_every_real_tool_is_repaired_once_and_valid_in_every_revision():
    servers = json.loads(shared_data("real-tools.json").read_text())
    tools = [repair_tool(tool).definition for server in servers for tool in server["tools"]]
    assert len(tools) == 6_044
    assert [repair_tool(tool) for tool in tools] == [RepairedDefinition(tool, ()) for tool in tools]
    assert all(jsonschema_rs.meta.is_valid(tool["inputSchema"]) for tool in tools)
    for path in shared_data("mcp-schema").glob("*.json"):
        revision = json.loads(path.read_text())
        section = "$defs" if "$defs" in revision else "definitions"
        validator = jsonschema_rs.validator_for(revision | {"$ref": f"#/{section}/Tool"})
        assert [tool["name"] for tool in tools if not validator.is_valid(tool)] == []
