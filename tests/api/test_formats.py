import json
import re

import jsonschema_rs
import pytest

import tidegate
from tests.support.model import calling
from tests.support.paths import shared_data
from tidegate.api.formats import AnthropicFormat, OpenAIFormat
from tidegate.catalog.definitions import repair_tool
from tidegate.catalog.schema.tree import walk

ODD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "not": {"required": ["never"]},
    "properties": {
        "$top": {"type": "integer"},
        "filter[a]": {
            "type": "object",
            "properties": {"größe": {"type": "string"}, "or": {"$ref": "#/properties/filter[a]"}},
        },
    },
    "required": ["$top"],
}


def check_accepted(name, schema, *, checks_keys):
    assert re.fullmatch("[a-zA-Z0-9_-]{1,64}", name)
    assert schema["type"] == "object"
    assert schema.keys().isdisjoint(["oneOf", "anyOf", "allOf", "enum", "const", "not", "$schema"])
    assert jsonschema_rs.meta.is_valid(schema)
    json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
    for node in walk(schema):
        assert node.get("type") != "array" or "items" in node
        for key in node.get("properties", ()) if checks_keys else ():
            assert re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key)


def test_every_real_tool_becomes_a_function_that_both_apis_accept():
    for server in json.loads(shared_data("real-tools.json").read_text()):
        tools = {tool["name"]: repair_tool(tool).definition for tool in server["tools"]}.values()
        functions = [OpenAIFormat().definition(tool)["function"] for tool in tools]
        assert len({function["name"] for function in functions}) == len(tools)
        for function in functions:
            check_accepted(function["name"], function["parameters"], checks_keys=False)
        for tool in map(AnthropicFormat().definition, tools):
            check_accepted(tool["name"], tool["input_schema"], checks_keys=True)


@pytest.mark.anyio
async def test_names_that_an_api_refuses_are_changed_and_another_host_maps_them_back(mock, tmp_path):
    server, names = mock(), ["page.get", "page/get", "x" * 100, "search_tools"]
    picture = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    for name in names:
        server.tool(name, inputSchema=ODD)(lambda request: {"content": [{"type": "text", "text": " "}, picture]})
    config = tmp_path / "tidegate.yaml"
    config.write_text(json.dumps({"servers": {"odd": server.entry | {"prefix": ""}}}))
    async with tidegate.open_config(config) as host:
        tools = (await host.anthropic_tools())[: len(names)]
    for tool in tools:
        check_accepted(tool["name"], tool["input_schema"], checks_keys=True)
    top, nested = (schema := tools[0]["input_schema"])["properties"]
    size = next(iter(schema["properties"][nested]["properties"]))
    given = {top: 1, nested: {"or": {size: "L"}}}
    assert jsonschema_rs.is_valid(schema, given)
    assert not jsonschema_rs.is_valid(schema, {top: 1, nested: {"or": {size: 1}}})

    uses = [{"type": "tool_use", "id": "t", "name": one["name"], "input": given} for one in tools]
    async with tidegate.open_config(config) as host:
        (message,) = (await host.run_anthropic({"role": "assistant", "content": uses})).messages
        step = await host.run_openai(calling((tools[0]["name"], {"$top": 1})))
    assert {call.params["name"] for call in server.received()} == set(names)
    assert server.received()[0].arguments == {"$top": 1, "filter[a]": {"or": {"größe": "L"}}}
    assert [block["type"] for block in message["content"][0]["content"]] == ["image"]
    assert "[image/png, not shown]" in step.messages[0]["content"]
