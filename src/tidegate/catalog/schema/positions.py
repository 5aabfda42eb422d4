"""Following arguments and their schema together: which subschemas may apply to each value."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tidegate.catalog.schema.tree import applied_in_place, walk
from tidegate.wire.codec import Object

_MOST_POSITIONS = 2_000


class Position:
    """Every subschema that may apply to one value, whichever alternatives it matches.

    The schema's references must be links. A position remembers the ones below it, so it is made
    for one call.
    """

    def __init__(self, schemas: list[Any], known: dict[frozenset[int], "Position"] | None = None):
        start: Object = {"allOf": schemas}
        self.nodes = list(walk(start, applied_in_place))[1:]
        self._known = {} if known is None else known
        self._below: dict[str | int | None, Position] = {}

    @cached_property
    def names(self) -> set[str]:
        """The keys that are declared here."""
        return {name for node in self.nodes for name in names_in(node)}

    @cached_property
    def choices(self) -> set[str]:
        return {text for node in self.nodes for text in choices_in(node)}

    def member(self, name: str) -> "Position":
        key = name if name in self.names else None
        if key not in self._below:
            self._below[key] = self._of([one for n in self.nodes for one in _for_member(n, key)])
        return self._below[key]

    def item(self, index: int) -> "Position":
        at = min(index, self._longest_tuple)
        if at not in self._below:
            self._below[at] = self._of([one for n in self.nodes for one in _for_item(n, at)])
        return self._below[at]

    @cached_property
    def _longest_tuple(self) -> int:
        return max((len(node.get("prefixItems", ())) for node in self.nodes), default=0)

    def _of(self, schemas: list[Any]) -> "Position":
        schemas = [one for one in schemas if isinstance(one, dict)]
        if (key := frozenset(map(id, schemas))) not in self._known:
            if len(self._known) >= _MOST_POSITIONS:
                return Position([], self._known)
            self._known[key] = Position(schemas, self._known)
        return self._known[key]


def names_in(node: Object) -> list[str]:
    return [*node.get("properties", ()), *node.get("required", ())]


def choices_in(node: Object) -> list[str]:
    return [one for one in (*node.get("enum", ()), node.get("const")) if isinstance(one, str)]


def undeclared_keys(value: Any, position: Position) -> Iterator[str]:
    pending = [(value, position)]
    while pending:
        value, position = pending.pop()
        if type(value) is dict:
            yield from value.keys() - position.names
            pending += [
                (v, position.member(k)) for k, v in value.items() if type(v) in (dict, list)
            ]
        elif type(value) is list:
            pending += [
                (v, position.item(i)) for i, v in enumerate(value) if type(v) in (dict, list)
            ]


def _for_member(node: Object, name: str | None) -> list[Any]:
    if name in node.get("properties", ()):
        return [node["properties"][name]]
    others = node.get("additionalProperties"), node.get("unevaluatedProperties")
    return [*others, *node.get("patternProperties", {}).values()]


def _for_item(node: Object, index: int) -> list[Any]:
    if index < len(node.get("prefixItems", ())):
        return [node["prefixItems"][index]]
    return [node.get("items"), node.get("unevaluatedItems"), node.get("contains")]
