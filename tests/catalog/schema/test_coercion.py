"""What is corrected in arguments, and what is left to the server."""

import random
from decimal import Decimal

import jsonschema_rs
import pytest

from tidegate.catalog.arguments import LenientChecker

TEXT, WHOLE, NUMBER, FLAG, NULL = ({"type": name} for name in ("string", "integer", "number", "boolean", "null"))
CLOSED = {"properties": {"a": WHOLE}, "additionalProperties": False}


def checker(schema, **root):
    return LenientChecker({"properties": {"x": schema}, **root})


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (WHOLE, "9007199254740993", 9007199254740993),
        (NUMBER, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [WHOLE, FLAG]}, "1", 1),
        ({"allOf": [{"properties": {"a": FLAG}}]}, {"a": "True", "b": "1"}, {"a": True, "b": "1"}),
        (record(a={"type": "array", "items": WHOLE}), '{"a": "[\\"1\\"]"}', {"a": [1]}),
        ({"properties": {"a": WHOLE, "b": NULL}}, {"a": None, "b": None}, {"b": None}),
        ({"anyOf": [record(a=WHOLE, b=TEXT), record(a=FLAG)]}, {"a": "1"}, {"a": True}),
    ],
)
def test_a_slip_is_corrected_at_any_depth_and_loses_no_precision(schema, given, meant):
    assert repr(checker(schema).coerce({"x": given})) == repr({"x": meant})


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (WHOLE, "5.5"),
        (WHOLE, ""),
        (WHOLE, True),
        (TEXT, 5),
        (FLAG, 2),
        ({"type": "array"}, "a"),
        ({"type": "array"}, "[" * 5_000),
        ({"anyOf": [WHOLE, TEXT | {"minLength": 3}]}, "5"),
        ({"anyOf": [record(a=WHOLE), record(a=FLAG)]}, {"a": "1"}),
        (record(a=WHOLE), {"a": None}),
    ],
)
def test_what_has_no_certain_meaning_is_left_as_it_is(schema, given):
    arguments = {"x": given}
    assert checker(schema).coerce(arguments) is arguments


def test_valid_arguments_never_change_and_a_correction_is_final():
    chance = random.Random(1)

    def schema(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice([TEXT, WHOLE, NUMBER, FLAG, NULL, {"enum": ["1", 0]}, {}])
        one, other = schema(depth - 1), schema(depth - 1)
        forms = [{word: [one, other]} for word in ("anyOf", "oneOf", "allOf")]
        forms += [record(a=one), {"properties": {"a": one}, "additionalProperties": other}]
        return chance.choice([*forms, {"type": "array", "prefixItems": [one], "items": other}])

    def value(depth):
        if not depth or chance.random() < 0.5:
            return chance.choice(["1", "no", "null", "[1]", '{"a":"0"}', 0, 1.0, 2.5, True, None])
        one, other = value(depth - 1), value(depth - 1)
        return chance.choice([[one, other], {"a": one}, {"a": one, "b": other}])

    valid = changed = 0
    for _ in range(300):
        own = schema(3)
        ours, theirs = checker(own), jsonschema_rs.validator_for(own)
        for arguments in ({"x": value(2)} for _ in range(20)):
            corrected = ours.coerce(arguments)
            if theirs.is_valid(arguments["x"]):
                valid += 1
                assert corrected is arguments
            elif ours.error_message(corrected) is None and corrected is not arguments:
                changed += 1
                assert not ours.is_valid(corrected) or ours.coerce(corrected) is corrected
    assert valid > 500 and changed > 200


def test_the_work_is_bounded_and_what_a_condition_reads_goes_first():
    rows = LenientChecker({"properties": {"rows": {"items": WHOLE}, "force": FLAG}})
    corrected = rows.coerce({"rows": ["1"] * 200_000, "force": "yes"}, {"force"})
    assert (corrected["force"], corrected["rows"][0], corrected["rows"][-1]) == (True, 1, "1")
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(14)}
    wide = checker({"$ref": "#/$defs/d0"}, **{"$defs": levels | {"d14": FLAG}})
    assert wide.coerce({"x": "a"}) == {"x": "a"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (CLOSED, {"b": 1}),
        (CLOSED, {"b": "long" * 10_000}),
        ({"anyOf": [CLOSED, NULL]}, {"b": "long" * 10_000}),
        ({"additionalProperties": False}, {"b": 1}),
        ({"additionalProperties": {"not": {}}}, {"b": 1}),
        (
            {"items": {"allOf": [record(a=WHOLE)], "unevaluatedProperties": False}},
            [{"a": 1, "b": 1}],
        ),
        ({"oneOf": [WHOLE, NUMBER]}, 1),
        (record(a=WHOLE | {"default": 1}), {}),
        ({"pattern": r"^a\sb$"}, "a\x1cb"),
        ({"pattern": r"\bé"}, "é"),
        ({"propertyNames": {"pattern": r"^\w+$"}}, {"ü": 1}),
        ({"not": {"pattern": r"\W"}}, "ü"),
        ({"maximum": 1}, Decimal("1.00000000000000000001")),
    ],
)
def test_what_a_server_might_take_is_left_to_it(schema, value):
    assert checker(schema).error_message({"x": value}) is None


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (CLOSED, {"a": "one", "b": 1}),
        ({"anyOf": [CLOSED | {"type": "object"}, NULL]}, "long" * 10_000),
        ({"additionalProperties": WHOLE}, {"b": "one"}),
        ({"properties": {"a": False}}, {"a": 1}),
        ({"oneOf": [WHOLE, NUMBER]}, "one"),
        ({"multipleOf": 2}, 3),
        ({"minLength": 3}, "😀"),
        ({"not": {"const": 1}}, 1),
        ({"contains": {"const": 1}}, [2]),
        ({"propertyNames": {"enum": ["a"]}}, {"b": 1}),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}),
        ({"if": {"const": 1}, "then": {"minimum": 2}}, 1),
    ],
)
def test_what_every_server_refuses_is_still_refused(schema, value):
    assert checker(schema).error_message({"x": value}).startswith("`x")
