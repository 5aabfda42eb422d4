"""Writing out references in place, for the clients that lose `$defs` on the way to the model."""

from tidegate.catalog.schema.document import SchemaDocument, replace_contents
from tidegate.catalog.schema.tree import (
    ASSERTIONS,
    DEFINITIONS,
    HEADER_ANNOTATION,
    IDENTIFIERS,
    SUBSCHEMA_KEYWORDS,
    deep_copy,
    nested_and_referenced,
    ref_target,
    walk,
    walk_bottom_up,
)
from tidegate.core.wire.codec import Object

MAX_ADDED_CHARACTERS = 50_000
MAX_ADDED_SUBSCHEMAS = 1_000
MAX_INLINED_DEPTH = 16

_NOT_COPIED = (*DEFINITIONS, *IDENTIFIERS, "$schema")


def copy_for_inlining(target: Object) -> Object:
    """A copy of a subschema, without the names that may occur only once."""
    body: Object = deep_copy({key: value for key, value in target.items() if key not in _NOT_COPIED})
    for node in walk(body):
        for keyword in _NOT_COPIED:
            node.pop(keyword, None)
    return body


def inline_references(document: SchemaDocument) -> None:
    """Inline every reference that leads to no cycle, or none if the schema would grow too much."""
    characters: dict[int, int] = {}
    subschemas: dict[int, int] = {}
    depths: dict[int, int] = {}
    chosen = []
    for node in walk_bottom_up(document.nodes, nested_and_referenced):
        parts = [id(part) for part in nested_and_referenced(node)]
        # A header annotation counts only where the server put it, so it must not be copied.
        if HEADER_ANNOTATION not in node and all(part in depths for part in parts):
            characters[id(node)] = _own_length(node) + sum(characters[part] for part in parts)
            subschemas[id(node)] = 1 + sum(subschemas[part] for part in parts)
            depths[id(node)] = 1 + max((depths[part] for part in parts), default=0)
        if id(ref_target(node)) in depths and node.keys() & ASSERTIONS == {"$ref"}:
            chosen.append(node)
    targets = [id(ref_target(node)) for node in chosen]
    if (
        sum(characters[target] for target in targets) > MAX_ADDED_CHARACTERS
        or sum(subschemas[target] for target in targets) > MAX_ADDED_SUBSCHEMAS
        or any(depths[target] > MAX_INLINED_DEPTH for target in targets)
    ):
        return
    for node in chosen:
        body = copy_for_inlining(node.pop("$ref").target)
        replace_contents(node, body | node)
        document.record_repair(node, "inlined $ref")


def _own_length(node: Object) -> int:
    own = [value for key, value in node.items() if key not in SUBSCHEMA_KEYWORDS and key != "$ref"]
    names = [name for key in SUBSCHEMA_KEYWORDS & node.keys() if isinstance(node[key], dict) for name in node[key]]
    return len(str(own)) + len(str(names)) + sum(map(len, node))
