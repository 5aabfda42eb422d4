import copy
from decimal import Decimal

import jsonschema_rs
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator
from mcp.types import Prompt, Resource, ResourceTemplate, Tool

from tidegate.catalog.arguments import ArgumentChecker
from tidegate.catalog.definitions import (
    DefinitionWithheld,
    repair_prompt,
    repair_resource,
    repair_template,
    repair_tool,
)
from tidegate.catalog.schema import tree
from tidegate.core.text import word_set
from tidegate.core.wire.codec import encode

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
KEYWORDS = [
    *sorted(tree.ASSERTIONS | tree.SUBSCHEMA_KEYWORDS),
    *tree.IDENTIFIERS,
    *["$schema", "$dynamicRef", "$recursiveRef", "id", "nullable", "default", "examples", "format"],
    *["description", "x-mcp-header", "a", "b"] * 2,
    *["$ref", "properties", "type", "anyOf", "oneOf", "items", "$defs"] * 4,
]
FIELDS = sorted(
    word_set(
        "title description annotations icons _meta execution taskSupport readOnlyHint src sizes "
        "theme arguments name required size mimeType audience priority lastModified x-new"
    )
)
SCALARS = [
    *[None, True, False, 0, 1, -1, 2.5, 10**30, Decimal("1e400"), Decimal("0.1234567890123456789")],
    *["", "a", "int", "object", "array", "any", "true", "3", "(", r"\_", "\ud83d", "user", "{}"],
    *["#", "#a", "#/$defs/a", "#/properties/a", "#/a", "#/anyOf/0", "#/items", "#/items/0"],
    *["other.json", "2026-01-01T00:00:00", DRAFT_7, DRAFT_4],
]


def any_json(keys, random, depth):
    kind = random.random() if depth else 0
    if kind < 0.4:
        return random.choice(SCALARS)
    if kind < 0.55:
        return [any_json(keys, random, depth - 1) for _ in range(random.randrange(3))]
    return any_object(keys, random, depth)


def any_object(keys, random, depth):
    count = random.randrange(6)
    return {random.choice(keys): any_json(keys, random, depth - 1) for _ in range(count)}


def any_value(random, depth=2):
    kind = random.random() if depth else 0
    if kind < 0.6:
        return random.choice([None, True, 0, 1, 2.5, "", "a", "b_"])
    if kind < 0.8:
        return [any_value(random, depth - 1) for _ in range(random.randrange(3))]
    return any_arguments(random, depth - 1)


def any_arguments(random, depth=2):
    return {name: any_value(random, depth) for name in random.sample("abc", random.randrange(4))}


def sound_schema(random, depth, references, is_old):
    """`references` are those that cannot loop from here."""

    def same():
        return sound_schema(random, depth - 1, references, is_old)

    def part():
        if random.random() < 0.15:
            return random.random() < 0.5
        return sound_schema(random, depth - 1, ["#", "#/$defs/d", "#/allOf/0"], is_old)

    makers = {
        "type": lambda: random.choice(["object", "array", "string", ["integer", "null"]]),
        "required": lambda: random.sample("abc", random.randrange(3)),
        "enum": lambda: random.choice([[], [1, "a", None]]),
        "pattern": lambda: random.choice(["^a", r"b\_", "(?i)A", "(?=b)"]),
        "minimum": lambda: 1,
    }
    if references:
        makers["$ref"] = lambda: random.choice(references)
    if depth:
        makers |= dict.fromkeys(["not", "if", "then", "else"], same)
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf"], lambda: [same(), same()])
        makers |= dict.fromkeys(["additionalProperties", "unevaluatedProperties", "contains"], part)
        makers["properties"] = lambda: {name: part() for name in random.sample("abc", 2)}
        makers["patternProperties"] = lambda: {random.choice(["^a", "(?i)B"]): part()}
        makers["items"] = lambda: [part()] if is_old and random.random() < 0.5 else part()
        makers["dependencies"] = lambda: {"a": random.choice([["b"], same()])}
    chosen = random.sample([*makers, *["properties"] * 3 * bool(depth)], random.randrange(1, 4))
    return {keyword: makers[keyword]() for keyword in chosen}


def sound_root(random):
    is_old = random.random() < 0.4
    root = sound_schema(random, 3, ["#/$defs/d"], is_old)
    root["$defs"] = {"d": sound_schema(random, 2, [], is_old)}
    if "#/allOf/0" in str(root):
        root["allOf"] = [sound_schema(random, 1, [], is_old)]
    if is_old:
        return root | {"$schema": DRAFT_7}, Draft7Validator(root)
    return root, Draft202012Validator(root)


def repaired_or_none(repair, raw):
    before = copy.deepcopy(raw)
    try:
        repaired = repair(raw)
    except DefinitionWithheld:
        return None
    assert raw == before
    assert bool(repaired.repairs) == (encode(repaired.definition) != encode(raw))
    again = repair(repaired.definition)
    assert (again.definition, again.repairs) == (repaired.definition, ())
    return repaired.definition


randoms = st.randoms(use_true_random=True)


@settings(max_examples=400)
@given(randoms)
def test_any_schema_is_withheld_or_repaired_once_into_valid_2020_12(random):
    schema = any_object(KEYWORDS, random, 5)
    for raw in ({"name": "t", "inputSchema": schema}, {"name": "t", "outputSchema": schema}):
        if tool := repaired_or_none(repair_tool, raw):
            assert tool["inputSchema"]["type"] == "object"
            assert tool["inputSchema"].keys().isdisjoint(["allOf", "anyOf", "oneOf", "$ref"])
            for listed in (tool["inputSchema"], tool.get("outputSchema", {})):
                jsonschema_rs.Draft202012Validator(listed, offline=True)
            Tool.model_validate_json(encode(tool), strict=True)
    assert len(ArgumentChecker(schema).error_message(any_object("ab", random, 3)) or "") < 4_000


@settings(max_examples=300)
@given(randoms)
def test_any_definition_is_withheld_or_repaired_once_into_what_the_sdk_reads(random):
    fields = {"name": "n", "uri": "a:b", "uriTemplate": "a:{b}"} | any_object(FIELDS, random, 4)
    for repair, model in [
        (repair_tool, Tool),
        (repair_prompt, Prompt),
        (repair_resource, Resource),
        (repair_template, ResourceTemplate),
    ]:
        for raw in (fields, any_json(FIELDS, random, 2)):
            if definition := repaired_or_none(repair, raw):
                model.model_validate_json(encode(definition), strict=True)


@settings(max_examples=300)
@given(randoms)
def test_whatever_the_servers_schema_accepts_is_accepted_as_listed_and_as_checked(random):
    schema, original = sound_root(random)
    tool = repaired_or_none(repair_tool, {"name": "t", "inputSchema": schema, "outputSchema": schema})
    checker = ArgumentChecker(schema)
    is_exact = not any(lossy in str(schema) for lossy in ("(?=", "'enum': []", "unevaluated"))
    for arguments in (any_arguments(random) for _ in range(15)):
        if original.is_valid(arguments):
            assert checker.error_message(arguments) is None
            for listed in (tool["inputSchema"], tool["outputSchema"]):
                validator = Draft7Validator if "$schema" in listed else Draft202012Validator
                assert validator(listed).is_valid(arguments)
        elif is_exact:
            assert checker.error_message(arguments)
