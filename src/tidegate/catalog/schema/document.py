"""A working copy of one schema, with the record of what was done to it."""

from collections import defaultdict
from functools import cached_property
from itertools import islice
from typing import Any

from tidegate.catalog.schema.tree import (
    UNEVALUATED,
    SchemaPath,
    applied_schemas,
    deep_copy,
    nested_and_referenced,
    paths_by_id,
    walk,
)
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object, encode, is_deeper

# The Python SDK's parser gives up on a whole message at 200 levels.
MAX_DEPTH = 100
MAX_SUBSCHEMAS = 10_000
MAX_BYTES = 1_000_000


class UnusableSchema(Exception):
    """The schema cannot be repaired. The message completes "the schema …"."""


class SchemaDocument:
    def __init__(self, schema: Object, max_subschemas: int = MAX_SUBSCHEMAS) -> None:
        self._max_subschemas = max_subschemas
        _check_depth(schema)
        if len(encode(schema)) > MAX_BYTES:
            raise UnusableSchema(f"is larger than {MAX_BYTES:,} bytes")
        self.root: Object = deep_copy(schema)
        self.repairs: list[str] = []
        self._loosened: list[Object] = []
        self.nodes = self._collect_nodes()

    def refresh(self) -> None:
        """Bring `nodes` up to date, after subschemas were added or removed."""
        _check_depth(self.root)
        self.nodes = self._collect_nodes()

    def record_repair(self, node: Object, repair: str) -> None:
        path = () if node is self.root else self._paths.get(id(node), ())
        location = "/".join(shorten(str(step), 40) for step in path[-6:])
        self.repairs.append(f"{repair} at {location}" if location else repair)

    def record_loosening(self, node: Object, repair: str) -> None:
        """Record a repair after which the node may accept values that it refused."""
        self._loosened.append(node)
        self.record_repair(node, repair)

    def drop_keyword(self, node: Object, keyword: str, adjective: str) -> None:
        del node[keyword]
        self.record_loosening(node, f"removed {adjective} {keyword}")

    def propagate_loosening(self) -> None:
        """Undo the keywords that turn a looser subschema into a stricter whole, such as `not`."""
        if not self._loosened:
            return
        nodes = list(walk(self.root, nested_and_referenced))
        parents = defaultdict(list)
        for node in nodes:
            for child in applied_schemas(node):
                parents[id(child)].append(node)
        start: Object = {}
        parents[id(start)] = self._loosened
        loose = {id(node) for node in walk(start, lambda node: parents[id(node)])}
        for node in nodes:
            if id(node) in loose:
                self._relax(node, loose)
        self._loosened = []

    def _relax(self, node: Object, loose: set[int]) -> None:
        to_remove = list(UNEVALUATED)
        for cause, effects in _INVERTING_KEYWORDS.items():
            if id(node.get(cause)) in loose:
                to_remove += effects
        for keyword in to_remove:
            if keyword in node:
                del node[keyword]
                self.record_repair(node, f"removed {keyword}, which relied on a repaired part")
        if any(id(branch) in loose for branch in node.get("oneOf", ())):
            if "anyOf" in node:
                node.setdefault("allOf", []).append({"anyOf": node.pop("oneOf")})
            else:
                rename_keyword(node, "oneOf", "anyOf")
            self.record_repair(node, "made anyOf of a oneOf with a repaired branch")

    def _collect_nodes(self) -> list[Object]:
        nodes = list(islice(walk(self.root, nested_and_referenced), self._max_subschemas + 1))
        if len(nodes) > self._max_subschemas:
            raise UnusableSchema(f"has more than {self._max_subschemas:,} subschemas")
        return nodes

    @cached_property
    def _paths(self) -> dict[int, SchemaPath]:
        return paths_by_id(self.root)


_INVERTING_KEYWORDS = {"not": ["not"], "if": ["if", "then", "else"], "contains": ["maxContains"]}


def _check_depth(schema: Object) -> None:
    if is_deeper(schema, MAX_DEPTH):
        raise UnusableSchema(f"is nested more than {MAX_DEPTH} levels deep")


def replace_contents(node: Object, members: dict[str, Any]) -> None:
    """Replace what a node holds. It stays the same object, so links to it hold."""
    node.clear()
    node.update(members)


def rename_keyword(node: Object, old: str, new: str) -> None:
    node.pop(new, None)
    replace_contents(node, {new if key == old else key: value for key, value in node.items()})
