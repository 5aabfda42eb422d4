"""Checking a call's arguments against the server's own schema, at a bounded cost.

Whatever cannot be decided within the bounds is left to the server.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any

import jsonschema_rs

from tidegate.catalog.schema import certainty, cost, forms, patterns, positions, slips
from tidegate.catalog.schema.document import MAX_DEPTH, Unusable
from tidegate.catalog.schema.explaining import explain
from tidegate.catalog.schema.outline import outline_of
from tidegate.catalog.schema.surrogates import has_half_pair, without_half_pairs
from tidegate.catalog.schema.tree import plain
from tidegate.wire.codec import Object, encode, is_deeper

MAX_STEPS = 20_000
# A schema is compiled on the event loop: a thread is no help, as the compiler holds Python's lock.
MAX_COMPILED_BYTES = 100_000
MAX_COMPILED_SUBSCHEMAS = 1_000
MAX_PATTERN_COST = 20_000

# The validator builds every error before it hands over the first, each with a copy of its value.
_STEPS_FOR_EVERY_ERROR = 2_000
_BYTES_FOR_EVERY_ERROR = 20_000
_LINEAR_REGEX = jsonschema_rs.RegexOptions(size_limit=1_000_000)
NO_DETAIL = "The arguments do not match the tool's input schema."


class ArgumentChecker:
    """Refuses what the schema refuses. Its messages call properties by their `listed` names."""

    def __init__(self, input_schema: Any, listed: Mapping[str, str] | None = None) -> None:
        self._listed = listed or {}
        schema = forms.parsed(input_schema)
        self._input_schema = schema if isinstance(schema, dict) else {}
        self._is_small = (
            not is_deeper(schema, MAX_DEPTH) and len(encode(schema)) <= MAX_COMPILED_BYTES
        )

    def is_valid(self, arguments: Object) -> bool | None:
        """None where a full check is impossible or too costly, and a lesser one finds nothing."""
        if not (check := self._affordable(arguments)):
            return None
        verdict = check.verdict(arguments)
        return None if verdict and not check.is_whole else verdict

    def problem(self, arguments: Object, *, needs_types: bool = False) -> str | None:
        """What is wrong with the arguments, in words for the model. None if they may be sent."""
        check = self._affordable(arguments)
        if not check or check.accepts(arguments):
            return None
        if has_half_pair(arguments) and not is_deeper(arguments, MAX_DEPTH):
            arguments = without_half_pairs(arguments)
            if check.accepts(arguments):
                return None
        return self._explanation(check, arguments, needs_types)

    def corrected(self, arguments: Object, first: Set[str] = frozenset()) -> Object:
        """Without a model's usual slips. The same object if there are none."""
        return slips.corrected(self._meaning or self._outline.schema, arguments, first)

    def undeclared_keys(self, arguments: Object) -> Iterator[str]:
        root = positions.Position([self._meaning or self._outline.schema])
        return positions.undeclared_keys(arguments, root)

    def _affordable(self, arguments: Object) -> "_Check | None":
        if not cost.has_short_numbers(arguments):
            return None
        check = self._whole
        is_cheap = check.is_linear or cost.fits(check.schema, arguments, MAX_STEPS)
        return check if is_cheap else self._outline

    def _explanation(self, check: "_Check", arguments: Object, needs_types: bool) -> str | None:
        try:
            schema, errors = check.errors(arguments)
            return explain(schema, errors, self._listed) or NO_DETAIL
        except (ValueError, Unusable):
            return NO_DETAIL

    @cached_property
    def _whole(self) -> "_Check":
        meaning = self._meaning
        is_cheap = meaning is not None and cost.compiles_quickly(meaning)
        return _Check(meaning, is_whole=True) if meaning and is_cheap else self._outline

    @cached_property
    def _outline(self) -> "_Check":
        return _Check(outline_of(self._input_schema if self._meaning is None else self._meaning))

    @cached_property
    def _meaning(self) -> Object | None:
        if not self._is_small or not cost.has_short_numbers(self._input_schema):
            return None
        schema = without_half_pairs(self._input_schema)
        try:
            return forms.for_checking(
                schema, _LinearPatterns().respell, MAX_COMPILED_SUBSCHEMAS
            ).root
        except Unusable:
            return None


class LenientChecker(ArgumentChecker):
    """Refuses only what the server is certain to refuse, which is less than its schema says.

    With `needs_types`, it also refuses a value that the server might convert to another type.
    """

    def _explanation(self, check: "_Check", arguments: Object, needs_types: bool) -> str | None:
        if needs_types and is_deeper(arguments, MAX_DEPTH):
            return NO_DETAIL
        # Of large arguments, the whole check gives only the first error.
        for one in dict.fromkeys((check, self._outline)):
            try:
                schema, found = one.errors(arguments)
                errors = list(found)
            except (ValueError, Unusable):
                continue
            certain = [
                e for e in errors if certainty.is_certain(schema, e, needs_types=needs_types)
            ]
            if certain:
                hints = [e for e in errors if certainty.is_about_unlisted_keys(schema, e)]
                return explain(schema, certain + hints, self._listed)
            if one.is_whole and schema is one.schema:
                break
        return None


class _Check:
    def __init__(self, schema: Object, *, is_whole: bool = False) -> None:
        self.is_whole = is_whole
        self.schema = schema
        self.is_linear = cost.is_linear(schema)
        self._validator = _compile(schema)

    def verdict(self, arguments: Object) -> bool | None:
        try:
            return None if self._validator is None else self._validator.is_valid(arguments)
        except ValueError:
            # The validator could not read a value, which says nothing against it.
            return None

    def accepts(self, arguments: Object) -> bool:
        return self.verdict(arguments) is not False

    def errors(self, arguments: Object) -> tuple[Object, Iterable[jsonschema_rs.ValidationError]]:
        """With the schema that they refer to. Raises `ValueError` or `Unusable`."""
        if is_deeper(arguments, MAX_DEPTH):
            return self.schema, ()
        is_small = len(encode(arguments)) <= _BYTES_FOR_EVERY_ERROR
        if (
            self._validator
            and is_small
            and cost.fits(self.schema, arguments, _STEPS_FOR_EVERY_ERROR)
        ):
            return self.schema, self._validator.iter_errors(arguments)
        schema, validator = self._first_error_only
        try:
            if validator:
                validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return schema, [error]
        return schema, ()

    @cached_property
    def _first_error_only(self) -> tuple[Object, jsonschema_rs.Validator | None]:
        schema = forms.with_opaque_alternatives(plain(self.schema))
        return schema, _compile(schema)


class _LinearPatterns:
    """Lets through the patterns that match in linear time: no lookaround, no backreference.

    Each use is paid for from one budget, and those that come after it is spent are not checked.
    """

    def __init__(self) -> None:
        self._budget = MAX_PATTERN_COST

    def respell(self, pattern: str) -> str | None:
        if self._budget <= 0:
            return None
        candidate = patterns.for_javascript(pattern) or pattern
        price = cost.to_compile(candidate)
        self._budget -= price or len(pattern)
        is_usable = price and self._budget >= 0 and _compile({"pattern": candidate})
        return candidate if is_usable else None


def _compile(schema: Object) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(
            plain(schema), offline=True, validate_formats=False, pattern_options=_LINEAR_REGEX
        )
    except ValueError:
        return None
