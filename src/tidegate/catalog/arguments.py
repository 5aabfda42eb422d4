"""Checking a call's arguments against the server's own schema, at a bounded cost.

Whatever cannot be decided within the bounds is left to the server: a call is refused only when
its schema certainly refuses it.
"""

from functools import cached_property
from typing import Any

import jsonschema_rs

from tidegate.catalog.schema import cost, forms, patterns
from tidegate.catalog.schema.document import MAX_DEPTH, Unusable
from tidegate.catalog.schema.explaining import explain
from tidegate.catalog.schema.surrogates import has_half_pair, without_half_pairs
from tidegate.catalog.schema.tree import plain
from tidegate.wire.codec import Object, encode, is_deeper

MAX_STEPS = 20_000
MAX_PATTERNS = 200

# The validator builds every error before it hands over the first, each with a copy of its value.
_STEPS_FOR_EVERY_ERROR = 2_000
_BYTES_FOR_EVERY_ERROR = 20_000
_LINEAR_REGEX = jsonschema_rs.RegexOptions(size_limit=1_000_000)
_NO_DETAIL = "The arguments do not match the tool's input schema."


class ArgumentChecker:
    def __init__(self, input_schema: Any) -> None:
        self._input_schema = input_schema

    def problem(self, arguments: Object) -> str | None:
        """What is wrong with the arguments, in words for the model. None if they may be sent."""
        check = self._whole
        if not check.is_linear and not cost.fits(check.schema, arguments, MAX_STEPS):
            check = self._outline
        return None if check.accepts(arguments) else check.problem(arguments)

    @cached_property
    def _whole(self) -> "_Check":
        return _Check(self._meaning) if cost.compiles_quickly(self._meaning) else self._outline

    @cached_property
    def _outline(self) -> "_Check":
        return _Check(_outline(self._meaning))

    @cached_property
    def _meaning(self) -> Object:
        schema = forms.parsed(self._input_schema)
        if not isinstance(schema, dict) or is_deeper(schema, MAX_DEPTH):
            return {}
        try:
            return forms.for_checking(without_half_pairs(schema), _LinearPatterns().respell).root
        except Unusable:
            return {}


class _Check:
    def __init__(self, schema: Object) -> None:
        self.schema = schema
        self.is_linear = cost.is_linear(schema)
        self._validator = _compile(schema)

    def accepts(self, arguments: Object) -> bool:
        try:
            return self._validator is None or self._validator.is_valid(arguments)
        except ValueError:
            # The validator could not read a value, which says nothing against it.
            return True

    def problem(self, arguments: Object) -> str | None:
        if is_deeper(arguments, MAX_DEPTH):
            return _NO_DETAIL
        if has_half_pair(arguments):
            arguments = without_half_pairs(arguments)
            if self.accepts(arguments):
                return None
        try:
            return self._explanation(arguments) or _NO_DETAIL
        except (ValueError, Unusable):
            return _NO_DETAIL

    def _explanation(self, arguments: Object) -> str:
        is_small = len(encode(arguments)) <= _BYTES_FOR_EVERY_ERROR
        if (
            self._validator
            and is_small
            and cost.fits(self.schema, arguments, _STEPS_FOR_EVERY_ERROR)
        ):
            return explain(self.schema, self._validator.iter_errors(arguments))
        schema, validator = self._first_error_only
        try:
            if validator:
                validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return explain(schema, [error])
        return ""

    @cached_property
    def _first_error_only(self) -> tuple[Object, jsonschema_rs.Validator | None]:
        schema = forms.with_opaque_alternatives(plain(self.schema))
        return schema, _compile(schema)


class _LinearPatterns:
    """Lets through the patterns that match in linear time: no lookaround, no backreference."""

    def __init__(self) -> None:
        self._respelt: dict[str, str | None] = {}

    def respell(self, pattern: str) -> str | None:
        if pattern not in self._respelt and len(self._respelt) < MAX_PATTERNS:
            candidate = patterns.for_javascript(pattern) or pattern
            usable = len(candidate) <= patterns.MAX_LENGTH and _compile({"pattern": candidate})
            self._respelt[pattern] = candidate if usable else None
        return self._respelt.get(pattern)


def _compile(schema: Object) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(
            plain(schema), offline=True, validate_formats=False, pattern_options=_LINEAR_REGEX
        )
    except ValueError:
        return None


def _outline(schema: Object) -> Object:
    """The part of a schema that is cheap for any arguments: which are required, and their types."""
    properties = {
        name: {"type": member["type"]}
        for name, member in schema.get("properties", {}).items()
        if isinstance(member, dict) and "type" in member
    }
    return {"properties": properties, "required": schema.get("required", [])}
