"""A working copy of one schema, with the record of its repairs."""

from functools import cached_property
from itertools import islice
from typing import Any

from tidegate.catalog.schema.repair_codes import Repair, RepairCode
from tidegate.catalog.schema.tree import (
    MAX_DEPTH,
    UNEVALUATED,
    SchemaPath,
    ancestor_ids,
    deep_copy,
    nested_and_referenced,
    paths_by_id,
    walk,
)
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object, encode, is_deeper

MAX_SUBSCHEMAS = 10_000
MAX_BYTES = 1_000_000


_INVERTING_KEYWORDS = {"not": ["not"], "if": ["if", "then", "else"], "contains": ["maxContains"]}


class UnusableSchema(Exception):
    """The schema cannot be repaired. The message completes "the schema …"."""


class SchemaDocument:
    """A deep copy of a schema that repairs change in place. `nodes` lists all its subschemas.

    The constructor and `refresh` raise `UnusableSchema` if the schema is too deep or too large.
    """

    def __init__(self, schema: Object, max_subschemas: int = MAX_SUBSCHEMAS) -> None:
        self._max_subschemas = max_subschemas
        _check_depth(schema)
        if len(encode(schema)) > MAX_BYTES:
            raise UnusableSchema(f"is larger than {MAX_BYTES:,} bytes")
        self.root: Object = deep_copy(schema)
        self.repairs: list[Repair] = []
        self._loosened: list[Object] = []
        self.nodes = self._collect_nodes()

    def refresh(self) -> None:
        """Bring `nodes` up to date, after subschemas were added or removed."""
        _check_depth(self.root)
        self.nodes = self._collect_nodes()

    def record_repair(self, node: Object, code: RepairCode, subject: str = "") -> None:
        path = () if node is self.root else self._paths.get(id(node), ())
        location = "/".join(shorten(str(step), 40) for step in path[-6:])
        self.repairs.append(Repair(code, subject, location))

    def record_loosening(self, node: Object, code: RepairCode, subject: str = "") -> None:
        """Record a repair after which the node may accept values that it refused."""
        self._loosened.append(node)
        self.record_repair(node, code, subject)

    def drop_keyword(self, node: Object, keyword: str, code: RepairCode) -> None:
        """Remove a keyword, and record that the node is looser for it."""
        del node[keyword]
        self.record_loosening(node, code, keyword)

    def propagate_loosening(self) -> None:
        """Remove the keywords, such as `not`, through which a loosened subschema would make the whole stricter."""
        if not self._loosened:
            return
        nodes = list(walk(self.root, nested_and_referenced))
        loose = ancestor_ids(self._loosened, nodes)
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
                self.record_repair(node, RepairCode.DEPENDENT_KEYWORD, keyword)
        if any(id(branch) in loose for branch in node.get("oneOf", ())):
            if "anyOf" in node:
                node.setdefault("allOf", []).append({"anyOf": node.pop("oneOf")})
            else:
                rename_keyword(node, "oneOf", "anyOf")
            self.record_repair(node, RepairCode.LOOSENED_ONE_OF)

    def _collect_nodes(self) -> list[Object]:
        nodes = list(islice(walk(self.root, nested_and_referenced), self._max_subschemas + 1))
        if len(nodes) > self._max_subschemas:
            raise UnusableSchema(f"has more than {self._max_subschemas:,} subschemas")
        return nodes

    @cached_property
    def _paths(self) -> dict[int, SchemaPath]:
        return paths_by_id(self.root)


def _check_depth(schema: Object) -> None:
    if is_deeper(schema, MAX_DEPTH):
        raise UnusableSchema(f"is nested more than {MAX_DEPTH} levels deep")


def replace_contents(node: Object, members: dict[str, Any]) -> None:
    """Replace what a node holds. It stays the same object, so resolved references to it stay valid."""
    node.clear()
    node.update(members)


def rename_keyword(node: Object, old: str, new: str) -> None:
    """Rename a keyword in place, keeping its position among the others."""
    node.pop(new, None)
    replace_contents(node, {new if key == old else key: value for key, value in node.items()})
