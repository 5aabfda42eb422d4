"""Building blocks for the config's JSON Schema. `model.json_schema` gives the whole of it."""

import re
from collections.abc import Iterable

from tidegate.core.wire.codec import Object

SCALAR: Object = {"type": ["string", "number", "boolean"]}
OBJECT: Object = {"type": ["object"]}

_PLACEHOLDER = r"\$\{.+\}"


def matching(pattern: str, *examples: str) -> Object:
    """Text that matches the pattern. Text with a placeholder passes too, as an editor cannot expand it."""
    shape: Object = {"type": ["string"], "pattern": rf"^\s*({pattern})\s*$|{_PLACEHOLDER}"}
    return shape | ({"examples": list(examples)} if examples else {})


def any_case(words: Iterable[str]) -> str:
    """A pattern for these words in either case, since JSON Schema's patterns take no flags."""
    alternatives = "|".join(filter(None, words))
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", alternatives)


def one_word_of(words: Iterable[str], *, in_any_case: bool = False) -> Object:
    """One of these words. The `enum` is there for an editor's completion."""
    listed = list(map(str, words))
    return either({"enum": listed}, matching(any_case(listed) if in_any_case else "|".join(listed)))


def either(*shapes: Object) -> Object:
    return {"anyOf": [branch for shape in shapes for branch in shape.get("anyOf", [shape])]}


def list_of(item: Object) -> Object:
    return {"type": ["array"], "items": item}


def one_or_more(item: Object) -> Object:
    return either(item, list_of(item))


def mapping_of(value: Object) -> Object:
    return OBJECT | {"additionalProperties": value}


def one_of_keys(*keys: str) -> Object:
    """A mapping in which exactly one of these keys has a value."""
    given = {"not": {"type": "null"}}
    return {"oneOf": [{"required": [key], "properties": {key: given}} for key in keys]}


def or_null(shape: Object) -> Object:
    if "anyOf" in shape:
        return shape | either(shape, {"type": "null"})
    return shape | {"type": [*shape["type"], "null"]}
