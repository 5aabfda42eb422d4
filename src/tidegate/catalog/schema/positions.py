"""Walking arguments and their schema together, to find the subschemas that may apply to each value."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tidegate.catalog.schema.tree import in_place_schemas, walk
from tidegate.core.wire.codec import Object

_MAX_POSITIONS = 2_000


class SchemaPosition:
    """Every subschema that may apply to one value, whichever alternatives it matches.

    The schema's references must be resolved. A position caches the ones below it, so make a new one for each call.
    """

    def __init__(self, schemas: list[Any], cache: dict[frozenset[int], "SchemaPosition"] | None = None):
        start: Object = {"allOf": schemas}
        self.nodes = list(walk(start, in_place_schemas))[1:]
        self._cache = {} if cache is None else cache
        self._children: dict[str | int | None, SchemaPosition] = {}

    @cached_property
    def names(self) -> set[str]:
        """The property names that are declared here."""
        return {name for node in self.nodes for name in declared_names(node)}

    @cached_property
    def choices(self) -> set[str]:
        """The strings that an `enum` or a `const` allows here."""
        return {text for node in self.nodes for text in string_choices(node)}

    def member(self, name: str) -> "SchemaPosition":
        key = name if name in self.names else None
        if key not in self._children:
            schemas = [schema for node in self.nodes for schema in _member_schemas(node, key)]
            self._children[key] = self._get_or_create(schemas)
        return self._children[key]

    def item(self, index: int) -> "SchemaPosition":
        slot = min(index, self._max_prefix_items)
        if slot not in self._children:
            schemas = [schema for node in self.nodes for schema in _item_schemas(node, slot)]
            self._children[slot] = self._get_or_create(schemas)
        return self._children[slot]

    @cached_property
    def _max_prefix_items(self) -> int:
        return max((len(node.get("prefixItems", ())) for node in self.nodes), default=0)

    def _get_or_create(self, schemas: list[Any]) -> "SchemaPosition":
        schemas = [schema for schema in schemas if isinstance(schema, dict)]
        if (key := frozenset(map(id, schemas))) not in self._cache:
            if len(self._cache) >= _MAX_POSITIONS:
                return SchemaPosition([], self._cache)
            self._cache[key] = SchemaPosition(schemas, self._cache)
        return self._cache[key]


def declared_names(node: Object) -> list[str]:
    return [*node.get("properties", ()), *node.get("required", ())]


def string_choices(node: Object) -> list[str]:
    return [choice for choice in (*node.get("enum", ()), node.get("const")) if isinstance(choice, str)]


def undeclared_keys(value: Any, position: SchemaPosition) -> Iterator[str]:
    """Yield the keys, at any depth of the value, that no subschema declares in that place."""
    pending = [(value, position)]
    while pending:
        value, position = pending.pop()
        if type(value) is dict:
            yield from value.keys() - position.names
            pending += [(v, position.member(k)) for k, v in value.items() if type(v) in (dict, list)]
        elif type(value) is list:
            pending += [(v, position.item(i)) for i, v in enumerate(value) if type(v) in (dict, list)]


def _member_schemas(node: Object, name: str | None) -> list[Any]:
    if name in node.get("properties", ()):
        return [node["properties"][name]]
    others = node.get("additionalProperties"), node.get("unevaluatedProperties")
    return [*others, *node.get("patternProperties", {}).values()]


def _item_schemas(node: Object, index: int) -> list[Any]:
    if index < len(node.get("prefixItems", ())):
        return [node["prefixItems"][index]]
    return [node.get("items"), node.get("unevaluatedItems"), node.get("contains")]
