"""The kinds of value in a config, as people write them."""

import re
from collections.abc import Collection, Iterable, Mapping

from tidegate.config import access, units, variables
from tidegate.core.wire.codec import Object

_PLACEHOLDER = r"\$\{.+\}"
_NUMBER = r"([0-9][0-9_]*(\.[0-9]+)?([eE][+-]?[0-9])?|\.[0-9]+)"


def described(shape: Object, description: str, default: object = None) -> Object:
    return shape | {"description": description} | ({} if default is None else {"default": default})


def matching(pattern: str, *examples: str) -> Object:
    """Text with a placeholder passes, as only the gateway knows what it stands for."""
    shape: Object = {"type": ["string"], "pattern": rf"^\s*({pattern})\s*$|{_PLACEHOLDER}"}
    return shape | ({"examples": list(examples)} if examples else {})


def choice(words: Iterable[str], *, in_any_case: bool = False) -> Object:
    """The `enum` is what an editor offers."""
    listed = list(map(str, words))
    pattern = _any_case(listed) if in_any_case else "|".join(listed)
    return either({"enum": listed}, matching(pattern))


def either(*shapes: Object) -> Object:
    return {"anyOf": [one for shape in shapes for one in shape.get("anyOf", [shape])]}


def listing(item: Object) -> Object:
    return {"type": ["array"], "items": item}


def one_or_more(item: Object) -> Object:
    return either(item, listing(item))


def by_name(value: Object) -> Object:
    return {"type": ["object"], "additionalProperties": value}


def section(keys: Iterable[str], shapes: Mapping[str, Object], required: Collection[str] = ()) -> Object:
    """`keys` are those that the section's reader allows. To it, an empty key is an absent one."""
    properties = {key: shapes[key] if key in required else or_empty(shapes[key]) for key in keys}
    closed = {"type": ["object"], "properties": properties, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


def one_of_keys(*keys: str) -> Object:
    given = {"not": {"type": "null"}}
    return {"oneOf": [{"required": [key], "properties": {key: given}} for key in keys]}


def or_empty(shape: Object) -> Object:
    if "anyOf" in shape:
        return shape | either(shape, {"type": "null"})
    return shape | {"type": [*shape["type"], "null"]}


def _any_case(words: Iterable[str]) -> str:
    """A schema's patterns take no flags."""
    alternatives = "|".join(filter(None, words))
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", alternatives)


def _quantity(names: Iterable[str], *examples: str) -> Object:
    text = matching(rf"{_NUMBER}\s*({_any_case(names)})?", *examples)
    return text | {"type": ["string", "number"], "exclusiveMinimum": 0}


TEXT: Object = {"type": ["string", "number", "boolean"]}
TEXTS = one_or_more(TEXT)
URL = matching(f"({_any_case(['http', 'https'])})://.+")
FLAG = matching(_any_case(variables.FLAGS))
FLAG["type"] = ["boolean", "string"]
COUNT = matching(_NUMBER) | {"type": ["integer", "string"], "minimum": 1}
DURATION = _quantity(units.SECONDS, "500ms", "60s", "5m", "1h")
SIZE = _quantity(units.BYTES, "100kB", "32MB", "1MiB")
RATE = matching(
    rf"[0-9]+\s*(/|{_any_case(['per'])})\s*[0-9]*\s*({_any_case(units.PERIODS)})[sS]?", *("10/minute", "5/30s")
)
PERSON = either(
    matching(rf"\*|({'|'.join(access.PRINCIPAL_KINDS)}):.+", "*", "user:NAME", "group:NAME", "client:ID"),
    by_name(TEXT) | {"propertyNames": {"enum": list(access.PRINCIPAL_KINDS)}, "maxProperties": 1},
)
PEOPLE = one_or_more(PERSON)
