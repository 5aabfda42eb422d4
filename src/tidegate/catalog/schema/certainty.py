"""Which of a validator's errors a server is certain to share. The rest are the server's to decide.

A server's schema is made from its Zod or pydantic types, and says less than they do.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import re2

from tidegate.catalog.schema.explaining import opaque_alternatives, origin
from tidegate.catalog.schema.mending import type_names
from tidegate.catalog.schema.slips import has_default, has_type, readings
from tidegate.catalog.schema.tree import BOUNDS, applied, conjoined, walk, words
from tidegate.wire.codec import Object

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_CLOSING = ("additionalProperties", "unevaluatedProperties")
_READ_DIFFERENTLY = words("pattern patternProperties minLength multipleOf oneOf").union(_CLOSING)
_HOLD_A_RULE = words("not contains minContains maxContains propertyNames")
_TIMES = ("date-time", "date", "time", "duration")
_NOT_FINITE = re.compile(r"\s*[+-]?(?:inf(?:inity)?|nan)\s*", re.IGNORECASE)
_KNOWS_UNICODE = re.compile(r"\\[wWdDsSbBpPux]|\[\^|(?<!\\)\.|[^\x00-\x7f]|\(\?i")
_CONTROL = re.compile(r"[\n-\r\x1c-\x1f\x85\u2028\u2029]")
_EXACT_IN_A_FLOAT = 2**53


def is_about_unlisted_keys(root: Object, error: "ValidationError") -> bool:
    node, keyword = origin(root, error)
    is_never = keyword == "not" and node["not"] == {}
    return keyword in _CLOSING or (is_never and str(error.evaluation_path[-2:][0]) in _CLOSING)


def is_certain(root: Object, error: "ValidationError", *, needs_types: bool) -> bool:
    """With `needs_types`, a value of the wrong type counts even if a server might convert it."""
    node, keyword = origin(root, error)
    value, details = error.instance, error.kind.as_dict()
    if is_about_unlisted_keys(root, error) or _has_uncertain_condition(root, error):
        return False
    if keyword in ("anyOf", "oneOf"):
        # A union takes the first alternative that fits, however many do.
        failures: Any = details.get("context") or [[]]
        return all(
            any(is_certain(root, one, needs_types=needs_types) for one in found)
            for found in failures
        )
    if keyword == "not" and (branches := opaque_alternatives(node)):
        return not any(_might_take(one, value) for one in branches)
    if keyword in _HOLD_A_RULE:
        return not _is_read_differently(node.get(keyword if keyword in node else "contains"))
    if keyword in ("type", "enum", "const"):
        return needs_types or not _might_convert(node, value)
    if keyword == "required":
        return not has_default(node, str(details["property"]))
    return _is_certain_of_value(node, keyword, value)


def _is_certain_of_value(node: Object, keyword: str, value: Any) -> bool:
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
        is_rounded = type(value) is Decimal or abs(value) > _EXACT_IN_A_FLOAT
        return not (is_rounded and float(Decimal(value)) == float(Decimal(node[keyword])))
    return keyword != "uniqueItems"  # A `set` drops what is repeated.


def _has_uncertain_condition(root: Object, error: "ValidationError") -> bool:
    return ("then" in error.evaluation_path or "else" in error.evaluation_path) and any(
        _is_read_differently(node.get("if")) for node in walk(root, applied)
    )


def _is_read_differently(schema: Any) -> bool:
    nodes = walk(schema, applied) if isinstance(schema, dict) else ()
    return any(not _READ_DIFFERENTLY.isdisjoint(node) for node in nodes)


def _might_take(branch: Any, value: Any) -> bool:
    parts = walk(branch, conjoined) if isinstance(branch, dict) else ()
    return all(has_type(part, value) or _might_convert(part, value) for part in parts)


def _might_convert(node: Object, value: Any) -> bool:
    """pydantic takes `true` for 1, a number for a time and "inf", none of which is corrected."""
    names = type_names(node)
    if type(value) in (int, float, Decimal) and node.get("format") in _TIMES:
        return True
    if type(value) is str and "number" in names and _NOT_FINITE.fullmatch(value):
        return True
    choices = [node["const"]] if "const" in node else node.get("enum")
    others = [int(value)] if type(value) is bool else readings(value)
    return any(has_type(node, one) and (choices is None or one in choices) for one in others)


def _might_match(pattern: str, text: str) -> bool:
    """Engines differ on line ends and beyond ASCII, and a schema leaves out a pattern's flags."""
    if _CONTROL.search(text) or (not text.isascii() and _KNOWS_UNICODE.search(pattern)):
        return True
    any_case = _in_any_case(pattern)
    return any_case is None or any(any_case.search(one) for one in {text, text.strip()})


@lru_cache(maxsize=64)
def _in_any_case(pattern: str) -> Any:
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.max_mem = 1_000_000
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None
