"""Forms made from schemas, and the values typed into them."""

import pytest

from tidegate.admin.console.schema_form import fields_for, fits_in_form, parse_form
from tidegate.core.errors import UserError

TEXT_OR_LIST = {"anyOf": [{"type": "string"}, {"type": "array"}]}


def typed(schema, text, *, is_required=False):
    whole = {"properties": {"a/b": schema}, "required": ["a/b"] * is_required}
    [field] = fields = fields_for(whole)
    return parse_form(fields, {field.name: text} if text else {})


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, " 007\r\n", " 007\n"),
        ({"type": ["integer", "null"]}, " +007 ", 7),
        ({"type": "number"}, "-.5", -0.5),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"oneOf": [{"const": 1, "title": "One"}]}, "1", 1),
        (TEXT_OR_LIST, "a@example.com", "a@example.com"),
        (TEXT_OR_LIST, '["a", "b"]', ["a", "b"]),
        (TEXT_OR_LIST, "12", "12"),
        ({"type": ["string", "number"]}, "12", 12),
        (True, "null", None),
    ],
)
def test_text_becomes_the_value_that_the_schema_means(schema, text, value):
    assert typed(schema, text) == {"a/b": value}


def test_an_empty_field_is_left_out_unless_it_is_required():
    assert typed({"type": "string"}, "") == {}
    assert typed({"type": "string"}, "", is_required=True) == {"a/b": ""}


@pytest.mark.parametrize("text", ["1,5", "1 000", "NaN", "-", "1e"])
def test_what_is_not_a_number_is_refused_by_name(text):
    with pytest.raises(UserError, match="`a/b` must be a number"):
        typed({"type": "number"}, text)


def test_a_schema_that_takes_anything_or_is_huge_gets_no_form():
    assert fits_in_form({"type": "object"})
    assert not fits_in_form({"type": "object", "additionalProperties": True})
    assert not fits_in_form({"properties": {str(number): {} for number in range(201)}})


def test_an_empty_field_that_must_be_sent_is_the_default_that_it_shows():
    schema = {"type": "string", "default": "main"}
    assert typed(schema, "") == {}
    assert typed(schema, "", is_required=True) == {"a/b": "main"}
    assert parse_form(fields_for({"properties": {"a": schema}}), {}, fill_defaults=True) == {"a": "main"}


def test_references_are_followed_but_not_round_and_round():
    colour, node = {"$ref": "#/$defs/Colour"}, {"$ref": "#/$defs/Node"}
    properties = {
        "maybe": {"anyOf": [colour, {"type": "null"}]},
        "many": {"type": "array", "items": {"allOf": [colour]}},
        "tree": node,
        "loop": {"$ref": "#/properties/loop"},
    }
    known = {"Colour": {"enum": ["red"]}, "Node": {"type": "object", "properties": {"next": node}}}
    _, many, tree, _ = fields = fields_for({"properties": properties, "$defs": known})
    assert [one.kind for one in fields] == ["choice", "lines", "group", "either"]
    assert many.item_choices == ["red"] and tree.members[0].kind == "json"


def test_references_that_multiply_get_no_form():
    def wide(level):
        return {"properties": {str(n): {"$ref": f"#/$defs/{level + 1}"} for n in range(150)}}

    assert not fits_in_form(wide(0) | {"$defs": {str(level): wide(level) for level in range(5)}})
