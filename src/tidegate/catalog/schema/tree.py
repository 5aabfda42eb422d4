"""The structure of a schema: which keywords hold subschemas, and the ways to walk them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object

SchemaPath = tuple[str | int, ...]
Edges = Callable[[Object], Iterable[Object]]


# The Python SDK's parser gives up on a whole message at 200 levels.
MAX_DEPTH = 100

COMBINATORS = ("allOf", "anyOf", "oneOf")
DEFINITIONS = ("$defs", "definitions")
IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
HEADER_ANNOTATION = "x-mcp-header"
SCHEMA_KEYWORDS = word_set(
    "items additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties "
    "propertyNames not if then else contentSchema"
)
SCHEMA_LIST_KEYWORDS = word_set("allOf anyOf oneOf prefixItems")
SCHEMA_MAP_KEYWORDS = word_set("properties patternProperties dependentSchemas dependencies $defs definitions")
SUBSCHEMA_KEYWORDS = SCHEMA_KEYWORDS | SCHEMA_LIST_KEYWORDS | SCHEMA_MAP_KEYWORDS
# These apply their subschemas to the value itself, not to a part of it.
IN_PLACE_APPLICATORS = word_set("allOf anyOf oneOf not if then else dependentSchemas dependencies")
BOUNDS = word_set("minimum maximum exclusiveMinimum exclusiveMaximum")
COUNTS = word_set("minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties")
_VALUE_RULES = word_set("$ref type enum const multipleOf pattern uniqueItems required dependentRequired")
ASSERTIONS = (SUBSCHEMA_KEYWORDS - {*DEFINITIONS, "contentSchema"}) | BOUNDS | COUNTS | _VALUE_RULES


class ResolvedRef(str):
    """The text of a `$ref`, together with its target, so that repairs may move the target."""

    target: Object

    @classmethod
    def to(cls, target: Object, text: str) -> "ResolvedRef":
        reference = cls(text)
        reference.target = target
        return reference


def ref_target(node: Object) -> Object | None:
    reference = node.get("$ref")
    return reference.target if isinstance(reference, ResolvedRef) else None


def deep_copy(value: Any) -> Any:
    """Return a deep copy whose resolved references still lead to the original targets."""
    if isinstance(value, dict):
        return {key: deep_copy(member) for key, member in value.items()}
    return [deep_copy(item) for item in value] if isinstance(value, list) else value


def plain_copy(value: Any) -> Any:
    """Return a deep copy with plain strings in place of resolved references."""
    if isinstance(value, dict):
        return {key: plain_copy(member) for key, member in value.items()}
    if isinstance(value, list):
        return [plain_copy(item) for item in value]
    return str(value) if isinstance(value, ResolvedRef) else value


def children(node: Object, keywords: frozenset[str] = SUBSCHEMA_KEYWORDS) -> list[tuple[SchemaPath, Object]]:
    """Return the direct subschemas that are objects, each with the path to it. The node may be malformed."""
    found: list[tuple[SchemaPath, Object]] = []
    if keywords.isdisjoint(node):
        return found
    for keyword, value in node.items():
        if keyword not in keywords:
            continue
        if isinstance(value, list):
            found += [((keyword, i), sub) for i, sub in enumerate(value) if isinstance(sub, dict)]
        elif isinstance(value, dict) and keyword in SCHEMA_MAP_KEYWORDS:
            found += [((keyword, k), sub) for k, sub in value.items() if isinstance(sub, dict)]
        elif isinstance(value, dict):
            found.append(((keyword,), value))
    return found


def nested_schemas(node: Object) -> list[Object]:
    return [child for _, child in children(node)]


def _edges_through(keywords: frozenset[str]) -> Edges:
    """Make a function that gives a node's `$ref` target and its subschemas under these keywords."""

    def edges(node: Object) -> list[Object]:
        found = [child for _, child in children(node, keywords)]
        target = ref_target(node)
        return found if target is None else [target, *found]

    return edges


nested_and_referenced = _edges_through(SUBSCHEMA_KEYWORDS)
applied_schemas = _edges_through(SUBSCHEMA_KEYWORDS & ASSERTIONS)
in_place_schemas = _edges_through(IN_PLACE_APPLICATORS)
combinator_branches = _edges_through(frozenset(COMBINATORS))
all_of_parts = _edges_through(word_set("allOf"))


def walk(root: Object, edges: Edges = nested_schemas) -> Iterator[Object]:
    """Yield each node once, parents first. The caller may change a node before its edges are read."""
    seen = set()
    pending = [root]
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += reversed([*edges(node)])


def walk_bottom_up(nodes: Iterable[Object], edges: Edges) -> Iterator[Object]:
    """Yield each node after all the nodes that it leads to. A node that leads into a cycle is left out."""
    by_id = {id(node): node for node in nodes}
    order = TopologicalSorter({key: [*map(id, edges(node))] for key, node in by_id.items()})
    with suppress(CycleError):
        order.prepare()
    while ready := order.get_ready():
        yield from (by_id[key] for key in ready)
        order.done(*ready)


def paths_by_id(root: Object, start: SchemaPath = ()) -> dict[int, SchemaPath]:
    """Return the path to each subschema, by the subschema's `id`."""
    paths = {id(root): start}
    for node in walk(root):
        for steps, child in children(node):
            paths[id(child)] = paths[id(node)] + steps
    return paths


def ancestor_ids(targets: list[Object], nodes: Iterable[Object]) -> set[int]:
    """Return the `id` of each target, and of each of `nodes` that applies a target at any depth."""
    parents = defaultdict(list)
    for node in nodes:
        for child in applied_schemas(node):
            parents[id(child)].append(node)
    start: Object = {}
    parents[id(start)] = targets
    return set(map(id, walk(start, lambda node: parents[id(node)]))) - {id(start)}
