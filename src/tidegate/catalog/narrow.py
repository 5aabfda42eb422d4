"""From the arguments of a narrow tool to those of its source."""

from collections.abc import Mapping
from typing import Any

from tidegate.catalog.arguments import NO_DETAIL, ArgumentChecker
from tidegate.catalog.schema.cost import has_short_numbers
from tidegate.config.model import Narrowing, Slot
from tidegate.config.narrow import validator_of
from tidegate.wire.codec import Object

_INHERITED = ("annotations", "outputSchema", "execution")


class StrictChecker(ArgumentChecker):
    """What a narrow tool's schema cannot decide is refused, since no server will check it again."""

    def __init__(self, schema: Object, listed: Mapping[str, str] | None = None) -> None:
        super().__init__(schema, listed)
        self._validator = validator_of(schema)

    def is_valid(self, arguments: Object) -> bool:
        return self.accepts(arguments)

    def problem(self, arguments: Object, *, needs_types: bool = False) -> str | None:
        if self.accepts(arguments):
            return None
        return super().problem(arguments) or NO_DETAIL

    def accepts(self, value: Any) -> bool:
        try:
            return has_short_numbers(value) and self._validator.is_valid(value)
        except ValueError:
            return False


def definition_of(name: str, narrowing: Narrowing, source: Object) -> Object:
    inherited = {key: source[key] for key in _INHERITED if key in source}
    return {"name": name, "inputSchema": narrowing.schema} | inherited


def widened(narrowing: Narrowing, given: Object) -> Object:
    schemas = narrowing.schema["properties"]
    defaults = {name: schema["default"] for name, schema in schemas.items() if "default" in schema}
    arguments: Object = _filled(narrowing.arguments, defaults | given)
    return arguments


def _filled(template: Any, values: Object) -> Any:
    """An absent parameter leaves its key out. In a list it is null, so that the rest keep place."""
    if isinstance(template, Slot):
        return values.get(template.parameter)
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if isinstance(template, dict):
        return {
            key: _filled(item, values)
            for key, item in template.items()
            if not isinstance(item, Slot) or item.parameter in values
        }
    return template
