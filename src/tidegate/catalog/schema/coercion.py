"""Coercion of a model's usual type mistakes, such as "5" for an integer, where the meaning is certain.

The accepted spellings are pydantic's, plus JSON text, which the Python SDK decodes.
"""

import re
from collections.abc import Set
from decimal import Decimal
from typing import Any

from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.catalog.schema.tree import MAX_DEPTH, all_of_parts, walk
from tidegate.core.wire.codec import MalformedJson, Object, decode, encode

MAX_STEPS = 100_000
MAX_NESTING = 90
"""Low enough that, with the levels of a decoded JSON text added, the arguments still fit a message's depth limit."""

_MAX_WORD_LENGTH = 200
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]{{1,2}})?")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_CONTAINER = re.compile(r"\s*[\[{]")
_TYPES = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}


def coerce_arguments(root: Object, arguments: Object, priority_keys: Set[str]) -> Object:
    """Coerce the arguments to a schema from `variants.for_validation`. Return the same object if nothing changed.

    Only a value that the schema does not allow in its place is touched, so valid arguments never change. After
    `MAX_STEPS` the rest stays as it is, which is why the properties in `priority_keys` go first.
    """
    result: Object = _Coercer(priority_keys).coerce(root, arguments, 0)
    return result


def possible_coercions(value: Any) -> list[Any]:
    """Return what the value would mean in other types, the likeliest first."""
    if type(value) in (int, float):
        return [bool(value)] if value in (0, 1) else []
    if type(value) is not str:
        return []
    if _CONTAINER.match(value):
        try:
            return [decode(value.encode(), MAX_DEPTH)]
        except (MalformedJson, UnicodeEncodeError):
            return []
    word = value.strip().lower() if len(value) <= _MAX_WORD_LENGTH else ""
    found = [_parse_number(word)] if _NUMBER.fullmatch(word) else [None] if word == "null" else []
    return [*found, _BOOLEANS[word]] if word in _BOOLEANS else found


def has_type(node: Object, value: Any) -> bool:
    """Return whether the node's own `type` allows the value."""
    if "type" not in node:
        return True
    names = type_names(node)
    if type(value) in _TYPES:
        return _TYPES[type(value)] in names
    return "number" in names or ("integer" in names and _is_integral(value))


def has_default(node: Object, name: str) -> bool:
    schema = node.get("properties", {}).get(name)
    return isinstance(schema, dict) and any("default" in part for part in walk(schema, all_of_parts))


class _StepBudgetExceeded(Exception):
    pass


class _Coercer:
    def __init__(self, priority_keys: Set[str]) -> None:
        self._priority_keys = priority_keys
        self._steps_left = MAX_STEPS

    def coerce(self, node: Any, value: Any, nesting: int) -> Any:
        if not isinstance(node, dict):
            return value
        try:
            value = self._coerce_type(node, value)
            if type(value) in (dict, list) and nesting < MAX_NESTING:
                return self._coerce_children(node, value, nesting + 1)
        except _StepBudgetExceeded:
            pass
        return value

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _StepBudgetExceeded

    def _coerce_type(self, node: Object, value: Any) -> Any:
        if self._allows(node, value):
            return value
        self._spend(len(value) // 1_000 if type(value) is str else 0)
        return next((candidate for candidate in possible_coercions(value) if self._allows(node, candidate)), value)

    def _allows(self, node: Any, value: Any) -> bool:
        """Return whether the node allows the value, judging only by `type`, `enum` and `const`."""
        if not isinstance(node, dict):
            return bool(node)
        self._spend(1 + len(node.get("enum", ())) // 10)
        return (
            has_type(node, value)
            and ("enum" not in node or _is_among(value, node["enum"]))
            and ("const" not in node or _is_among(value, [node["const"]]))
            and all(self._allows(part, value) for part in all_of_parts(node))
            and all(any(self._allows(branch, value) for branch in branches) for branches in _alternatives(node))
        )

    def _coerce_children(self, node: Object, value: Any, nesting: int) -> Any:
        coerce_own = self._coerce_properties if type(value) is dict else self._coerce_items
        value = coerce_own(node, value, nesting)
        for part in all_of_parts(node):
            value = self.coerce(part, value, nesting)
        for branches in _alternatives(node):
            candidates = [branch for branch in branches if self._is_candidate_branch(branch, value)]
            results = [self.coerce(branch, value, nesting) for branch in candidates]
            # Where alternatives read it differently, or one takes it as it is, nothing is certain.
            is_changed = results and all(result is not value for result in results)
            if is_changed and (len(results) == 1 or len(set(map(encode, results))) == 1):
                value = results[0]
        return value

    def _is_candidate_branch(self, branch: Any, value: Any) -> bool:
        """Return whether the caller may have meant this alternative: its type, tags and required properties all fit."""
        if not self._allows(branch, value):
            return False
        for node in walk(branch, all_of_parts) if isinstance(branch, dict) else ():
            if type(value) is not dict:
                break
            properties, required = node.get("properties", {}), node.get("required", ())
            self._spend(len(properties) + len(required))
            if any(name not in value and not has_default(node, name) for name in required):
                return False
            for name, schema in properties.items():
                is_tag = isinstance(schema, dict) and ("const" in schema or "enum" in schema)
                given = value.get(name) if is_tag else None
                if given is not None and not self._allows(schema, self._coerce_type(schema, given)):
                    return False
        return True

    def _coerce_properties(self, node: Object, value: Object, nesting: int) -> Object:
        properties = node.get("properties", {})
        others = None if "patternProperties" in node else node.get("additionalProperties")
        names = value if isinstance(others, dict) else [key for key in properties if key in value]
        self._spend(len(properties) // 10)
        result = value
        for name in sorted(names, key=self._priority_keys.__contains__, reverse=True):
            if self._steps_left < 0:
                break
            member = value[name]
            if member is None and name in properties and self._null_means_absent(node, name):
                result = dict(value) if result is value else result
                del result[name]
            elif (new := self.coerce(properties.get(name, others), member, nesting)) is not member:
                result = dict(value) if result is value else result
                result[name] = new
        return result

    def _null_means_absent(self, node: Object, name: str) -> bool:
        is_optional = name not in node.get("required", ()) or has_default(node, name)
        return is_optional and not self._allows(node["properties"][name], None)

    def _coerce_items(self, node: Object, value: list[Any], nesting: int) -> list[Any]:
        prefix, rest = node.get("prefixItems", ()), node.get("items")
        result = value
        for index, item in enumerate(value):
            if self._steps_left < 0 or (index >= len(prefix) and not isinstance(rest, dict)):
                break
            if (new := self.coerce(prefix[index] if index < len(prefix) else rest, item, nesting)) is not item:
                result = list(value) if result is value else result
                result[index] = new
        return result


def _is_integral(number: int | float | Decimal) -> bool:
    return number == number.to_integral_value() if isinstance(number, Decimal) else number % 1 == 0


def _parse_number(text: str) -> int | float | Decimal:
    exact = Decimal(text)
    if _is_integral(exact):
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact


def _is_among(value: Any, choices: list[Any]) -> bool:
    """Test membership as JSON does. To Python, `True` equals 1."""
    return any(choice == value and (type(choice) is bool) == (type(value) is bool) for choice in choices)


def _alternatives(node: Object) -> list[list[Any]]:
    return [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]
