"""Narrow tools, which the config defines as a restricted form of a source tool: their definitions and arguments."""

from collections.abc import Mapping
from typing import Any

from tidegate.catalog.arguments import GENERIC_ERROR, ArgumentChecker, has_short_numbers
from tidegate.config.narrow import NarrowToolConfig, ParameterSlot, compile_validator
from tidegate.core.wire.codec import Object

_INHERITED_FIELDS = ("annotations", "outputSchema", "execution")


class StrictChecker(ArgumentChecker):
    """The checker of a narrow tool. It refuses what it cannot decide, since no server will check this schema again."""

    def __init__(self, schema: Object, listed_names: Mapping[str, str] | None = None) -> None:
        super().__init__(schema, listed_names)
        self._validator = compile_validator(schema)

    def is_valid(self, arguments: Object) -> bool:
        return self.accepts(arguments)

    def error_message(self, arguments: Object, *, needs_types: bool = False) -> str | None:
        if self.accepts(arguments):
            return None
        return super().error_message(arguments) or GENERIC_ERROR

    def accepts(self, value: Any) -> bool:
        try:
            return has_short_numbers(value) and self._validator.is_valid(value)
        except ValueError:
            return False


def build_definition(name: str, narrowing: NarrowToolConfig, source: Object) -> Object:
    inherited = {key: source[key] for key in _INHERITED_FIELDS if key in source}
    return {"name": name, "inputSchema": narrowing.schema} | inherited


def to_source_arguments(narrowing: NarrowToolConfig, narrow_arguments: Object) -> Object:
    """Build the source tool's arguments from the narrow tool's, its defaults and the config's template."""
    schemas = narrowing.schema["properties"]
    defaults = {name: schema["default"] for name, schema in schemas.items() if "default" in schema}
    arguments: Object = _fill_template(narrowing.arguments, defaults | narrow_arguments)
    return arguments


def _fill_template(template: Any, values: Object) -> Any:
    """Fill in the parameters.

    An absent one leaves its key out; in a list it is null, so that the rest keep their places.
    """
    if isinstance(template, ParameterSlot):
        return values.get(template.parameter)
    if isinstance(template, list):
        return [_fill_template(item, values) for item in template]
    if isinstance(template, dict):
        return {
            key: _fill_template(item, values)
            for key, item in template.items()
            if not isinstance(item, ParameterSlot) or item.parameter in values
        }
    return template
