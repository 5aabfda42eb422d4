import pytest

from tidegate.catalog.definitions import repair_tool
from tidegate.catalog.schema.patterns import for_every_sdk, for_javascript

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEXT = {"type": "string"}
NULL = {"type": "null"}


def holding(**properties):
    return {"type": "object", "properties": properties}


def as_input(schema):
    return repair_tool({"name": "t", "inputSchema": schema}).definition["inputSchema"]


def as_output(schema):
    return repair_tool({"name": "t", "outputSchema": schema}).definition.get("outputSchema")


@pytest.mark.parametrize(
    ("given", "listed"),
    [
        (True, {}),
        (False, {"not": {}}),
        (None, {}),
        ("string", TEXT),
        ({"type": "int"}, {"type": "integer"}),
        ({"type": ["String", None, "str"]}, {"type": ["string", "null"]}),
        ({"type": "any", "description": None}, {}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"properties": []}, {"properties": {}}),
        ({"required": ["a", "a", 1]}, {"required": ["a"]}),
        ({"enum": []}, {}),
        ({"maxLength": "5", "minLength": -1}, {"maxLength": 5}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "items": False}),
        (TEXT | {"nullable": True}, {"type": ["string", "null"]}),
        ({"allOf": [TEXT], "nullable": True}, {"anyOf": [{"allOf": [TEXT]}, NULL]}),
        ({"$ref": "#/$defs/gone", "title": "x"}, {"title": "x"}),
        ({"$ref": "#/properties/x"}, {}),
        ({"not": {"pattern": "("}}, {}),
        ({"oneOf": [{"type": "Thing"}, TEXT]}, {"anyOf": [{}, TEXT]}),
        ({"patternProperties": {"(": {}}, "additionalProperties": False}, {}),
    ],
)
def test_a_careless_property_is_listed_as_it_was_meant(given, listed):
    assert as_input(holding(x=given)) == holding(x=listed)


def test_an_input_that_is_only_a_label_becomes_an_object():
    assert as_input(DRAFT_7) == DRAFT_7 | holding()


def test_a_draft_4_input_is_listed_in_2020_12():
    label = {"$schema": "http://json-schema.org/draft-04/schema#"}
    schema = holding(x={"maximum": 9, "exclusiveMaximum": True})
    assert as_input(label | schema) == holding(x={"exclusiveMaximum": 9})


def test_required_on_a_property_moves_to_its_object():
    schema = holding(a=TEXT | {"required": True}, b=TEXT | {"required": False})
    assert as_input(schema) == holding(a=TEXT, b=TEXT) | {"required": ["a"]}


def test_a_schema_wrapped_in_properties_is_unwrapped():
    inner = holding(a=TEXT) | {"required": ["a"]}
    assert as_input({"type": "object", "properties": inner}) == inner


def test_a_root_combinator_moves_to_the_description():
    schema = holding(a=TEXT, b=TEXT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    tool = repair_tool({"name": "t", "description": "Finds.", "inputSchema": schema}).definition
    assert tool["inputSchema"] == holding(a=TEXT, b=TEXT)
    assert tool["description"] == ("Finds.\n\nThe arguments must match exactly one of these forms: (a); (b).")


def test_tagged_alternatives_merge_into_one_object():
    cat = holding(kind={"const": "cat"}, lives=TEXT) | {"required": ["kind", "lives"]}
    dog = holding(kind={"const": "dog"}) | {"required": ["kind"], "additionalProperties": False}
    merged = holding(kind={"anyOf": [{"const": "cat"}, {"const": "dog"}]}, lives=TEXT)
    assert as_input({"anyOf": [cat, dog]}) == merged | {"required": ["kind"]}


def test_an_acyclic_reference_is_inlined_and_its_definition_kept():
    definitions = {"$defs": {"a/b": TEXT | {"title": "general"}}}
    schema = holding(x={"$ref": "#/$defs/a~1b", "title": "own"}) | definitions
    assert as_input(schema) == holding(x=TEXT | {"title": "own"}) | definitions


def test_a_cyclic_reference_is_left_alone():
    schema = holding(n={"type": "array", "items": {"$ref": "#/properties/n"}})
    assert as_input(schema) == schema


def test_references_that_would_multiply_are_left_alone():
    levels = {f"d{n}": holding(**{side: {"$ref": f"#/$defs/d{n + 1}"} for side in "lr"}) for n in range(40)}
    schema = holding(x={"$ref": "#/$defs/d0"}) | {"$defs": levels | {"d40": TEXT}}
    assert as_input(schema) == schema


def test_a_pasted_models_definitions_are_found():
    pasted = holding(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": TEXT}}
    assert as_input(holding(x=pasted))["properties"]["x"]["properties"] == {"a": TEXT}


def test_a_header_annotation_is_never_copied():
    schema = holding(a=TEXT | {"x-mcp-header": "A"}, b={"$ref": "#/properties/a"})
    assert as_input(schema) == schema


def test_a_draft_7_output_is_translated_and_its_pointers_follow():
    schema = holding(pair={"items": [TEXT]}, first={"$ref": "#/properties/pair/items/0"})
    assert as_output(DRAFT_7 | schema | {"dependencies": {"pair": ["first"]}}) == holding(
        pair={"prefixItems": [TEXT]}, first={"$ref": "#/properties/pair/prefixItems/0"}
    ) | {"dependentRequired": {"pair": ["first"]}}


def test_an_output_claims_no_name_that_another_tool_could_share():
    schema = holding(id={"$ref": "urn:a"}) | {"$id": "urn:r", "id": "r"}
    listed = as_output(schema | {"$defs": {"a": TEXT | {"$id": "urn:a"}}})
    assert listed == holding(id={"$ref": "#/$defs/a"}) | {"$defs": {"a": TEXT}}


def test_an_output_too_intricate_for_clients_to_compile_is_dropped():
    chain = {f"d{n}": holding(a={"$ref": f"#/$defs/d{n + 1}"}) for n in range(200)}
    assert as_output({"$ref": "#/$defs/d0", "$defs": chain}) is None


@pytest.mark.parametrize(
    ("pattern", "respelt"),
    [
        (r"^[\w.-]+\/(?<n>a|b){1,2}?\k<n>$", r"^[\w.-]+\/(?<n>a|b){1,2}?\k<n>$"),
        (r"\d\-\_\@", r"\d-_@"),
        (r"[\w-.]", r"[\w\-.]"),
        (r"\A(?P<year>\d+)\Z", r"^(\d+)$"),
        ("{name}", r"\{name\}"),
        *[(foreign, None) for foreign in ("(?i)a", "a++", "[[:alpha:]]", "[z-a]", "*", r"\2", "(")],
    ],
)
def test_a_pattern_is_respelt_for_javascript_or_given_up(pattern, respelt):
    assert for_javascript(pattern) == respelt


def test_an_output_pattern_must_compile_in_python_too():
    assert (for_javascript(r"\p{L}"), for_every_sdk(r"\p{L}")) == (r"\p{L}", None)
