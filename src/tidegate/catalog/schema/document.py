"""A working copy of one schema, with the record of its repairs and the code of each."""

from enum import Enum
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.tree import SchemaPath, walk
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object, encode, is_deeper

MAX_SUBSCHEMAS = 10_000
MAX_BYTES = 1_000_000


_INVERTING_KEYWORDS = {"not": ["not"], "if": ["if", "then", "else"], "contains": ["maxContains"]}


class UnusableSchema(Exception):
    """The schema cannot be repaired. The message completes "the schema …"."""


class RepairCode(Enum):
    """What was repaired. Code matches on the member; the value is the text for people, with `{}` for the subject."""

    # The value of a schema's keyword, or of a definition's field
    NULL_VALUE = "removed a null {}"
    INVALID_VALUE = "removed an invalid {}"
    CORRECTED_VALUE = "corrected {}"
    DEEP_FIELD = f"removed {{}}, nested over {tree.MAX_DEPTH} levels deep"
    LONE_SURROGATE = "replaced half of a surrogate pair"
    # The shape of a schema
    ADDED_ITEMS = "added items"
    ADDED_PROPERTIES = "added properties"
    ROOT_TYPE = "set type to object"
    FLATTENED_ROOT = "flattened {} at the root"
    BOOLEAN_SCHEMA = "spelt out the boolean schema of {}"
    REQUIRED_FLAG = "moved required: true into the list of required properties"
    SCHEMA_AS_PROPERTIES = "unwrapped a whole schema given as properties"
    REMOVED_KEYWORD = "removed {}"
    # References
    ROOT_REF = "inlined the $ref at the root"
    INLINED_REF = "inlined $ref"
    DYNAMIC_REF = "made $ref of {}"
    REWRITTEN_REF = "rewrote $ref as a pointer to its target"
    UNRESOLVABLE_REF = "removed an unresolvable {}"
    ENDLESS_REF = "removed an endless {}"
    LONG_REF_CHAIN = "removed a too long chain of {}"
    # Patterns
    RESPELT_PATTERN = "respelt {}"
    UNPORTABLE_PATTERN = "removed an unportable {}"
    UNPORTABLE_PATTERNS = "removed unportable {}"
    # Dialects
    OLD_DIALECT = "translated from {}"
    UNKNOWN_DIALECT = "read as 2020-12 the unsupported dialect {}"
    IGNORED_KEYWORD = "removed {}, which the declared draft ignores"
    DEPENDENCIES = "translated dependencies"
    TUPLE_ITEMS = "made prefixItems of a list of items"
    BOOLEAN_BOUND = "translated a boolean {}"
    REMOVED_NULLABLE = "removed nullable"
    TRANSLATED_NULLABLE = "translated nullable"
    # Consequences of another repair
    DEPENDENT_KEYWORD = "removed {}, which relied on a repaired part"
    LOOSENED_ONE_OF = "made anyOf of a oneOf with a repaired branch"


class SchemaDocument:
    """A deep copy of a schema that repairs change in place. `nodes` lists all its subschemas.

    The constructor and `refresh` raise `UnusableSchema` if the schema is too deep or too large.
    """

    def __init__(self, schema: Object, max_subschemas: int = MAX_SUBSCHEMAS) -> None:
        self._max_subschemas = max_subschemas
        _check_depth(schema)
        if len(encode(schema)) > MAX_BYTES:
            raise UnusableSchema(f"is larger than {MAX_BYTES:,} bytes")
        self.root: Object = tree.deep_copy(schema)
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
        nodes = list(walk(self.root, tree.nested_and_referenced))
        loose = tree.ancestor_ids(self._loosened, nodes)
        for node in nodes:
            if id(node) in loose:
                self._relax(node, loose)
        self._loosened = []

    def _relax(self, node: Object, loose: set[int]) -> None:
        to_remove = list(tree.UNEVALUATED)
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
        nodes = list(islice(walk(self.root, tree.nested_and_referenced), self._max_subschemas + 1))
        if len(nodes) > self._max_subschemas:
            raise UnusableSchema(f"has more than {self._max_subschemas:,} subschemas")
        return nodes

    @cached_property
    def _paths(self) -> dict[int, SchemaPath]:
        return tree.paths_by_id(self.root)


def _check_depth(schema: Object) -> None:
    if is_deeper(schema, tree.MAX_DEPTH):
        raise UnusableSchema(f"is nested more than {tree.MAX_DEPTH} levels deep")


def replace_contents(node: Object, members: dict[str, Any]) -> None:
    """Replace what a node holds. It stays the same object, so resolved references to it stay valid."""
    node.clear()
    node.update(members)


def rename_keyword(node: Object, old: str, new: str) -> None:
    """Rename a keyword in place, keeping its position among the others."""
    node.pop(new, None)
    replace_contents(node, {new if key == old else key: value for key, value in node.items()})


class Repair(NamedTuple):
    """One repair. `str()` gives its text, which may hold the server's unprintable characters."""

    code: RepairCode
    subject: str = ""
    """The keyword, field, property or dialect that was repaired."""
    location: str = ""
    """The end of the path to the subschema. Empty for the root."""

    def __str__(self) -> str:
        text = self.code.value.format(self.subject)
        return f"{text} at {self.location}" if self.location else text
