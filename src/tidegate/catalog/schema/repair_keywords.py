"""Repair of the keywords of one subschema, so that each has a value that 2020-12 allows."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.document import RepairCode, SchemaDocument
from tidegate.catalog.schema.tree import ResolvedRef
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object

PatternRewriter = Callable[[str], str | None]
"""Returns the pattern to use in place of the given one, or None to drop it."""

_TYPE_NAMES = {
    spelling: name
    for name, spellings in {
        "string": "string str text",
        "integer": "integer int int32 int64 long",
        "number": "number float double decimal",
        "boolean": "boolean bool",
        "array": "array list tuple",
        "object": "object dict map",
        "null": "null none",
    }.items()
    for spelling in word_set(spellings)
}
_NUMERAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,15})?")


def repair_node(document: SchemaDocument, node: Object, rewrite_pattern: PatternRewriter) -> None:
    """Correct each keyword whose meaning is plain, and remove each that is invalid."""
    if "properties" in node:
        _repair_properties(document, node)
    for keyword, value in list(node.items()):
        if keyword not in _READERS:
            continue
        read = _READERS[keyword](value)
        if read is value and read is not None:
            continue
        if read is None:
            del node[keyword]
            code = RepairCode.NULL_VALUE if value is None else RepairCode.INVALID_VALUE
        else:
            node[keyword] = read
            code = RepairCode.CORRECTED_VALUE
        if keyword in tree.ASSERTIONS and value is not None:
            document.record_loosening(node, code, keyword)
        else:
            document.record_repair(node, code, keyword)
    if "pattern" in node or "patternProperties" in node:
        _repair_patterns(document, node, rewrite_pattern)


def translate_nullable(document: SchemaDocument, node: Object) -> None:
    """Rewrite OpenAPI's `nullable` as JSON Schema."""
    if as_bool(node.pop("nullable")) is not True:
        document.record_repair(node, RepairCode.REMOVED_NULLABLE)
        return
    if node.keys().isdisjoint(word_set("$ref allOf anyOf oneOf const not if")):
        if "type" in node and "null" not in (types := type_names(node)):
            node["type"] = [*types, "null"]
        if "enum" in node and None not in node["enum"]:
            node["enum"] = [*node["enum"], None]
    else:
        rules = {keyword: node.pop(keyword) for keyword in list(node) if keyword in tree.ASSERTIONS}
        node["anyOf"] = [rules, {"type": "null"}]
    document.record_loosening(node, RepairCode.TRANSLATED_NULLABLE)


def type_names(node: Object) -> list[str]:
    names = node.get("type", [])
    return [names] if isinstance(names, str) else list(names)


def _repair_properties(document: SchemaDocument, node: Object) -> None:
    properties = node["properties"]
    if properties == []:
        node["properties"] = {}
        document.record_repair(node, RepairCode.CORRECTED_VALUE, "properties")
    if not isinstance(properties, dict):
        return
    if properties.get("type") == "object" and isinstance(properties.get("properties"), dict):
        if "required" in properties:
            node.setdefault("required", properties["required"])
        node["properties"] = properties = properties["properties"]
        document.record_loosening(node, RepairCode.SCHEMA_AS_PROPERTIES)
    schemas = {name: schema for name, schema in properties.items() if isinstance(schema, dict)}
    if flagged := [name for name, schema in schemas.items() if schema.get("required") is True]:
        node["required"] = _as_names([*(_as_names(node.get("required")) or []), *flagged])
        for name in flagged:
            del properties[name]["required"]
        document.record_repair(node, RepairCode.REQUIRED_FLAG)


def _repair_patterns(document: SchemaDocument, node: Object, rewrite_pattern: PatternRewriter) -> None:
    if "pattern" in node:
        pattern = rewrite_pattern(node["pattern"])
        if pattern is None:
            document.drop_keyword(node, "pattern", RepairCode.UNPORTABLE_PATTERN)
        elif pattern != node["pattern"]:
            node["pattern"] = pattern
            document.record_repair(node, RepairCode.RESPELT_PATTERN, "pattern")
    original = node.get("patternProperties", {})
    rewritten = {rewrite_pattern(pattern): schema for pattern, schema in original.items()}
    if None in rewritten or len(rewritten) < len(original):
        # The names that the patterns matched would otherwise count as additional.
        node.pop("additionalProperties", None)
        document.drop_keyword(node, "patternProperties", RepairCode.UNPORTABLE_PATTERNS)
    elif list(rewritten) != list(original):
        node["patternProperties"] = rewritten
        document.record_repair(node, RepairCode.RESPELT_PATTERN, "patternProperties")


# Each reader returns the same object if it is valid, a corrected value if its meaning is plain, and otherwise None.


def as_bool(value: Any) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def as_number(value: Any) -> Any:
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value if type(value) in (int, float, Decimal) else None


def as_count(value: Any) -> Any:
    number = as_number(value)
    if number is None or not 0 <= number < 2**64 or number != int(number):
        return None
    return int(number) if isinstance(number, Decimal) else number


def _as_divisor(value: Any) -> Any:
    number = as_number(value)
    return number if number is not None and number > 1e-300 else None


def _instance_of(kind: type) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, kind) else None


def _same_if_equal(value: Any, read: Any) -> Any:
    return value if read == value else read


def _as_type(value: Any) -> Any:
    if isinstance(value, str):
        return _same_if_equal(value, _TYPE_NAMES.get(value.strip().lower()))
    if not isinstance(value, list):
        return None
    spelt = ("null" if name is None else name for name in value)
    names = [_TYPE_NAMES.get(name.lower()) if isinstance(name, str) else None for name in spelt]
    return _same_if_equal(value, [*dict.fromkeys(names)]) if names and all(names) else None


def _as_names(value: Any) -> Any:
    if isinstance(value, str) and as_bool(value) is None and re.fullmatch(r"[\w-]+", value):
        return [value]
    if not isinstance(value, list):
        return None
    return _same_if_equal(value, [*dict.fromkeys(n for n in value if isinstance(n, str))])


def _as_schema(value: Any) -> Any:
    if isinstance(value, dict | bool):
        return value
    name = _as_type(value) if isinstance(value, str) else None
    return {"type": name} if name else as_bool(value)


def _as_schema_or_any(value: Any) -> Any:
    schema = _as_schema(value)
    return {} if schema is None else schema


def _as_schemas(value: Any) -> Any:
    if isinstance(value, dict):
        return [value]
    if not isinstance(value, list) or not value:
        return None
    return _same_if_equal(value, [_as_schema_or_any(item) for item in value])


def _map_of(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read_map(value: Any) -> Any:
        if not isinstance(value, dict):
            return None
        return _same_if_equal(value, {name: read(member) for name, member in value.items()})

    return read_map


def _as_dependency(value: Any) -> Any:
    return _as_names(value) if isinstance(value, list) else _as_schema_or_any(value)


def _matching(pattern: str) -> Callable[[Any], Any]:
    whole = re.compile(pattern, re.ASCII).fullmatch
    return lambda value: value if isinstance(value, str) and whole(value) else None


_TEXT_KEYWORDS = word_set("title description $comment $schema format pattern contentEncoding contentMediaType")
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(tree.SCHEMA_KEYWORDS, _as_schema),
    **dict.fromkeys(tree.SCHEMA_LIST_KEYWORDS, _as_schemas),
    **dict.fromkeys(tree.SCHEMA_MAP_KEYWORDS, _map_of(_as_schema_or_any)),
    **dict.fromkeys(tree.BOUNDS, as_number),
    **dict.fromkeys(tree.COUNTS, as_count),
    **dict.fromkeys(word_set("uniqueItems deprecated readOnly writeOnly"), as_bool),
    **dict.fromkeys(_TEXT_KEYWORDS, _instance_of(str)),
    **dict.fromkeys(word_set("$anchor $dynamicAnchor $recursiveAnchor"), _matching(r"[A-Za-z_][\w.-]*")),
    **dict.fromkeys(word_set("$dynamicRef $recursiveRef $vocabulary"), lambda _: None),
    # What stands before a first colon must be a scheme.
    "$id": _matching(r"(?:[A-Za-z][A-Za-z0-9+.-]*:|(?![^:/?]*:))[\w:/?@!$&'()*+,;=.~%-]*#?"),
    "$ref": _instance_of(ResolvedRef),
    "type": _as_type,
    "required": _as_names,
    "multipleOf": _as_divisor,
    # Ajv throws on an empty enum, which a server means as "the choices are not known yet".
    "enum": lambda value: value if isinstance(value, list) and value else None,
    "examples": lambda value: value if isinstance(value, list) or value is None else [value],
    "dependencies": _map_of(_as_dependency),
    "dependentRequired": _map_of(lambda names: _same_if_equal(names, _as_names(names) or [])),
}
