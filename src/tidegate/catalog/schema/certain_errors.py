"""Deciding which validation errors the server is certain to raise too. The rest are left to the server.

A server's schema is generated from its Zod or pydantic types, and those accept more than the schema says.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import re2
from jsonschema_rs import ValidationError

from tidegate.catalog.schema.coercion import has_default, has_type, possible_coercions
from tidegate.catalog.schema.error_messages import locate_error, opaque_alternatives
from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.catalog.schema.tree import BOUNDS, all_of_parts, applied_schemas, walk
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object

_CLOSING_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
_UNPORTABLE_KEYWORDS = word_set("pattern patternProperties minLength multipleOf oneOf").union(_CLOSING_KEYWORDS)
_NESTED_RULE_KEYWORDS = word_set("not contains minContains maxContains propertyNames")
_TIME_FORMATS = ("date-time", "date", "time", "duration")
_NOT_FINITE = re.compile(r"\s*[+-]?(?:inf(?:inity)?|nan)\s*", re.IGNORECASE)
_UNICODE_SENSITIVE = re.compile(r"\\[wWdDsSbBpPux]|\[\^|(?<!\\)\.|[^\x00-\x7f]|\(\?i")
_CONTROL = re.compile(r"[\n-\r\x1c-\x1f\x85\u2028\u2029]")
_MAX_EXACT_FLOAT_INT = 2**53


def is_extra_key_error(root: Object, error: ValidationError) -> bool:
    """Return whether the error is about a property that the schema does not allow."""
    node, keyword = locate_error(root, error)
    is_never = keyword == "not" and node["not"] == {}
    return keyword in _CLOSING_KEYWORDS or (is_never and str(error.evaluation_path[-2:][0]) in _CLOSING_KEYWORDS)


def is_certain(root: Object, error: ValidationError, *, needs_types: bool) -> bool:
    """Return whether the server is certain to refuse the value that this error is about.

    With `needs_types`, a value of the wrong type counts even if a server might convert it.
    """
    node, keyword = locate_error(root, error)
    value, details = error.instance, error.kind.as_dict()
    if is_extra_key_error(root, error) or _has_uncertain_condition(root, error):
        return False
    if keyword in ("anyOf", "oneOf"):
        # A union takes the first alternative that fits, however many do.
        failures: Any = details.get("context") or [[]]
        return all(any(is_certain(root, failure, needs_types=needs_types) for failure in found) for found in failures)
    if keyword == "not" and (branches := opaque_alternatives(node)):
        return not any(_might_accept(failure, value) for failure in branches)
    if keyword in _NESTED_RULE_KEYWORDS:
        return not _has_unportable_keywords(node.get(keyword if keyword in node else "contains"))
    if keyword in ("type", "enum", "const"):
        return needs_types or not _might_convert(node, value)
    if keyword == "required":
        return not has_default(node, str(details["property"]))
    return _is_certain_value_error(node, keyword, value)


def _is_certain_value_error(node: Object, keyword: str, value: Any) -> bool:
    if keyword == "pattern":
        return not _might_match(node[keyword], value)
    if keyword == "minLength":  # Zod 3 counts UTF-16 units, and pydantic's `bytes` counts bytes.
        is_bytes = node.get("format") == "binary"
        length = len(value.encode()) if is_bytes else len(value.encode("utf-16-le")) // 2
        return bool(length < node[keyword])
    if keyword == "maxLength":  # No schema says that a string is trimmed first.
        return bool(len(value.strip()) > node[keyword])
    if keyword == "multipleOf":  # Each library has its own tolerance.
        return type(value) is int and type(node[keyword]) is int
    if keyword in BOUNDS:  # A server may round it onto the bound.
        is_rounded = type(value) is Decimal or abs(value) > _MAX_EXACT_FLOAT_INT
        return not (is_rounded and float(Decimal(value)) == float(Decimal(node[keyword])))
    return keyword != "uniqueItems"  # A `set` drops what is repeated.


def _has_uncertain_condition(root: Object, error: ValidationError) -> bool:
    is_conditional = "then" in error.evaluation_path or "else" in error.evaluation_path
    return is_conditional and any(_has_unportable_keywords(node.get("if")) for node in walk(root, applied_schemas))


def _has_unportable_keywords(schema: Any) -> bool:
    nodes = walk(schema, applied_schemas) if isinstance(schema, dict) else ()
    return any(not _UNPORTABLE_KEYWORDS.isdisjoint(node) for node in nodes)


def _might_accept(alternative: Any, value: Any) -> bool:
    parts = walk(alternative, all_of_parts) if isinstance(alternative, dict) else ()
    return all(has_type(part, value) or _might_convert(part, value) for part in parts)


def _might_convert(node: Object, value: Any) -> bool:
    """Return whether a server might convert the value to one that the node allows.

    Beyond the gateway's own coercions, pydantic takes `true` for 1, a number for a time, and "inf" for a number.
    """
    names = type_names(node)
    if type(value) in (int, float, Decimal) and node.get("format") in _TIME_FORMATS:
        return True
    if type(value) is str and "number" in names and _NOT_FINITE.fullmatch(value):
        return True
    choices = [node["const"]] if "const" in node else node.get("enum")
    conversions = [int(value)] if type(value) is bool else possible_coercions(value)
    return any(has_type(node, converted) and (choices is None or converted in choices) for converted in conversions)


def _might_match(pattern: str, text: str) -> bool:
    """Return whether the server's regex engine might match where ours did not.

    Engines differ on line ends and beyond ASCII, and a schema leaves out a pattern's flags.
    """
    if _CONTROL.search(text) or (not text.isascii() and _UNICODE_SENSITIVE.search(pattern)):
        return True
    regex = _compile_ignoring_case(pattern)
    return regex is None or any(regex.search(candidate) for candidate in {text, text.strip()})


@lru_cache(maxsize=64)
def _compile_ignoring_case(pattern: str) -> Any:
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.max_mem = 1_000_000
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None
