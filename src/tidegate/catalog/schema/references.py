"""Resolving, rewriting and inlining `$ref` within one document. Nothing here reads a file or the network."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urljoin

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.document import MAX_BYTES, RepairCode, SchemaDocument, UnusableSchema, replace_contents
from tidegate.catalog.schema.tree import ResolvedRef, SchemaPath, ref_target, walk
from tidegate.core.wire.codec import Object, encode

MAX_REF_CHAIN = 32
MAX_REF_LENGTH = 2_000

_BASE_URI = "https://schema.invalid/root"
_METASCHEMA = re.compile(r"https?://json-schema\.org/")
_PLAIN_POINTER = re.compile(r"#(/([\w$.~-]|%[0-9A-F]{2})*)*", re.ASCII)
_REF_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")


MAX_ADDED_CHARACTERS = 50_000
MAX_ADDED_SUBSCHEMAS = 1_000
MAX_INLINED_DEPTH = 16

_NOT_COPIED = (*tree.DEFINITIONS, *tree.IDENTIFIERS, "$schema")


def resolve_refs(document: SchemaDocument, id_keyword: str) -> list[str]:
    """Turn each reference into a `ResolvedRef`, or remove it if it has no target.

    Returns the references to other documents that validation would have needed.
    """
    pending = [node for node in document.nodes if not node.keys().isdisjoint(_REF_KEYWORDS)]
    if not pending:
        return []
    index = _RefIndex(document.root, id_keyword)
    external = {}
    for node in pending:
        for keyword in _REF_KEYWORDS:
            if keyword not in node:
                continue
            text = node[keyword]
            target = index.find(node, text, pending) if isinstance(text, str) else None
            if keyword != "$ref" and ("$ref" in node or index.dynamic_anchors > 1):
                target = None
            if target is None:
                document.drop_keyword(node, keyword, RepairCode.UNRESOLVABLE_REF)
                if isinstance(text, str) and index.is_external(node, text):
                    external[id(node)] = text
                continue
            node["$ref"] = ResolvedRef.to(target, text)
            if keyword != "$ref":
                del node[keyword]
                document.record_repair(node, RepairCode.DYNAMIC_REF, keyword)
    return [external[id(node)] for node in walk(document.root, tree.applied_schemas) if id(node) in external]


class _RefIndex:
    """An index of everything in a document that a reference can name."""

    def __init__(self, root: Object, id_keyword: str) -> None:
        self.dynamic_anchors = 0
        self._bases = {id(root): _BASE_URI}
        self._by_uri = {_BASE_URI: root}
        self._definitions: defaultdict[str, list[Object]] = defaultdict(list)
        self._copies: dict[int, Object] = {}
        self._copied_bytes = 0
        self._original = {id(node): node for node in walk(root)}
        for node in self._original.values():
            self._register(node, id_keyword)

    def _register(self, node: Object, id_keyword: str) -> None:
        base = self._bases[id(node)]
        anchors = [node.get("$anchor"), node.get("$dynamicAnchor")]
        if isinstance(identifier := node.get(id_keyword), str):
            base, fragment = _resolve_uri(base, identifier)
            self._bases[id(node)] = base
            self._by_uri.setdefault(base, node)
            anchors.append(fragment)
        for anchor in anchors:
            if anchor and isinstance(anchor, str):
                self._by_uri.setdefault(f"{base}#{anchor}", node)
        self.dynamic_anchors += "$dynamicAnchor" in node or "$recursiveAnchor" in node
        for steps, child in tree.children(node):
            self._bases[id(child)] = base
            if steps[0] in tree.DEFINITIONS:
                self._definitions[str(steps[-1])].append(child)

    def is_external(self, node: Object, text: str) -> bool:
        address, _ = _resolve_uri(self._bases[id(node)], text)
        return address not in self._by_uri and not _METASCHEMA.match(address)

    def find(self, node: Object, text: str, pending: list[Object]) -> Object | None:
        address, fragment = _resolve_uri(self._bases[id(node)], text)
        if fragment and not fragment.startswith("/"):
            return self._by_uri.get(f"{address}#{fragment}")
        found = resolve_pointer(self._by_uri.get(address), fragment)
        if isinstance(found, bool):
            return {} if found else {"not": {}}
        if isinstance(found, dict):
            return found if id(found) in self._original else self._copy_target(found, address, pending)
        # A pydantic model's schema that is pasted into a property keeps pointers that assume it is the root.
        same_name = self._definitions.get(fragment.rpartition("/")[2], [])
        return same_name[0] if len(same_name) == 1 and address in self._by_uri else None

    def _copy_target(self, target: Object, base: str, pending: list[Object]) -> Object:
        """Copy a target that lies under an unknown keyword, since repairs must leave that keyword's value as it is."""
        if id(target) not in self._copies:
            self._copied_bytes += len(encode(tree.plain_copy(target)))
            if self._copied_bytes > MAX_BYTES:
                raise UnusableSchema(f"needs more than {MAX_BYTES:,} bytes copied for its references")
            self._copies[id(target)] = copy = tree.deep_copy(target)
            for node in walk(copy):
                self._bases[id(node)] = base
                pending.append(node)
        return self._copies[id(target)]


def _resolve_uri(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    with suppress(ValueError):
        address = urljoin(base, address) if address else base
    return address[:MAX_REF_LENGTH], unquote(fragment)


def resolve_pointer(value: Any, pointer: str) -> Any:
    """Return what a JSON Pointer leads to, or None."""
    for token in pointer.split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(token.replace("~1", "/").replace("~0", "~"))
        elif isinstance(value, list) and re.fullmatch("0|[1-9][0-9]{0,8}", token):
            value = value[int(token)] if int(token) < len(value) else None
        else:
            return None
    return value


def remove_ref_cycles(document: SchemaDocument) -> None:
    """Remove references that loop, or form too long a chain, without ever descending into the value."""
    nodes = list(walk(document.root, tree.nested_and_referenced))
    heights: dict[int, int] = {}
    for node in tree.walk_bottom_up(nodes, tree.in_place_schemas):
        if "$ref" in node and heights[id(ref_target(node))] >= MAX_REF_CHAIN:
            document.drop_keyword(node, "$ref", RepairCode.LONG_REF_CHAIN)
        below = (heights[id(child)] for child in tree.in_place_schemas(node))
        heights[id(node)] = 1 + max(below, default=0)
    looping = [node for node in nodes if "$ref" in node and id(ref_target(node)) not in heights]
    for node in looping:
        document.drop_keyword(node, "$ref", RepairCode.ENDLESS_REF)
    if looping:
        remove_ref_cycles(document)


def rewrite_pointers(document: SchemaDocument) -> None:
    """Make each resolved reference a pointer from the root. A target that a repair detached moves to `$defs`."""
    root = document.root
    paths = tree.paths_by_id(root)
    referring = [node for node in walk(root, tree.nested_and_referenced) if "$ref" in node]
    targets = {id(target): target for node in referring if (target := ref_target(node)) is not None}
    detached = [target for target in targets.values() if id(target) not in paths]
    nested_ids = {id(child) for node in walk(root, tree.nested_and_referenced) for child in tree.nested_schemas(node)}
    for target in detached:
        if id(target) not in nested_ids:
            definitions = root.setdefault("$defs", {})
            name = f"shared{len(definitions)}"
            while name in definitions:
                name += "_"
            definitions[name] = target
            paths |= tree.paths_by_id(target, ("$defs", name))
    for node in referring:
        old = node["$ref"]
        pointer = _to_pointer(paths[id(old.target)])
        if old != pointer and not (_PLAIN_POINTER.fullmatch(old) and resolve_pointer(root, unquote(old)) is old.target):
            node["$ref"] = ResolvedRef.to(old.target, pointer)
            document.record_repair(node, RepairCode.REWRITTEN_REF)


def _to_pointer(path: SchemaPath) -> str:
    tokens = (str(step).replace("~", "~0").replace("/", "~1") for step in path)
    pointer = "#" + "".join("/" + quote(token, safe="$", errors="replace") for token in tokens)
    if len(pointer) > MAX_REF_LENGTH:
        raise UnusableSchema(f"needs a $ref longer than {MAX_REF_LENGTH:,} characters")
    return pointer


def copy_for_inlining(target: Object) -> Object:
    """Copy a subschema without its identifiers and definitions, which may occur only once in a document."""
    body: Object = tree.deep_copy({key: value for key, value in target.items() if key not in _NOT_COPIED})
    for node in walk(body):
        for keyword in _NOT_COPIED:
            node.pop(keyword, None)
    return body


def inline_references(document: SchemaDocument) -> None:
    """Inline every reference that leads to no cycle, or none if the schema would grow too much.

    Some clients lose `$defs` on the way to the model.
    """
    characters: dict[int, int] = {}
    subschemas: dict[int, int] = {}
    depths: dict[int, int] = {}
    chosen = []
    for node in tree.walk_bottom_up(document.nodes, tree.nested_and_referenced):
        parts = [id(part) for part in tree.nested_and_referenced(node)]
        # A header annotation counts only where the server put it, so it must not be copied.
        if tree.HEADER_ANNOTATION not in node and all(part in depths for part in parts):
            characters[id(node)] = _own_length(node) + sum(characters[part] for part in parts)
            subschemas[id(node)] = 1 + sum(subschemas[part] for part in parts)
            depths[id(node)] = 1 + max((depths[part] for part in parts), default=0)
        if id(ref_target(node)) in depths and node.keys() & tree.ASSERTIONS == {"$ref"}:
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
        document.record_repair(node, RepairCode.INLINED_REF)


def _own_length(node: Object) -> int:
    own = [value for key, value in node.items() if key not in tree.SUBSCHEMA_KEYWORDS and key != "$ref"]
    names = [name for key in tree.SUBSCHEMA_KEYWORDS & node.keys() if isinstance(node[key], dict) for name in node[key]]
    return len(str(own)) + len(str(names)) + sum(map(len, node))


def to_plain_json(document: SchemaDocument) -> Object:
    """Return the finished schema, with each `ResolvedRef` turned back into a plain string."""
    for node in document.nodes:
        if "$ref" in node:
            node["$ref"] = str(node["$ref"])
    return document.root
