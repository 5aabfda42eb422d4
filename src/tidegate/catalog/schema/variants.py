"""The three variants of a server's schema: listed as input, listed as output, and used for validation.

Each is built by its own sequence of repairs, and each function raises `UnusableSchema` if they cannot succeed.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from tidegate.catalog.schema import dialects, patterns, references, tree
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.document import Repair, RepairCode, SchemaDocument, UnusableSchema
from tidegate.catalog.schema.flatten import flatten, is_composite, may_be_object
from tidegate.catalog.schema.references import copy_for_inlining, inline_references
from tidegate.catalog.schema.repair_keywords import PatternRewriter, repair_node, translate_nullable, type_names
from tidegate.catalog.schema.tree import ResolvedRef, ref_target, walk
from tidegate.core.text import shorten, word_set
from tidegate.core.wire.codec import MalformedJson, Object, decode

# Ajv compiles by recursion and copies a target's code to each use; beyond these it may overflow.
MAX_OUTPUT_SUBSCHEMAS = 5_000
MAX_OUTPUT_TARGETS = 100
MAX_OUTPUT_LIST = 500

# Ajv gives these a meaning of its own, and throws on most uses of them.
AJV_KEYWORDS = word_set("id $async formatMinimum formatMaximum formatExclusiveMinimum formatExclusiveMaximum")
_VALIDATION_KEYWORDS = tree.ASSERTIONS - {"dependencies"} | {"default", "format"}
_NOT_SEARCHED_FOR_IDS = tree.SUBSCHEMA_KEYWORDS | {"default", "const", "dependentRequired"}


@dataclass(frozen=True)
class RepairedSchema:
    schema: Object
    repairs: list[Repair]
    description_note: str = ""
    """The rules that the schema had to give up, as prose for the tool's description."""


def repair_input(schema: Object) -> RepairedSchema:
    """Repair an input schema into one plain object, which model APIs accept."""
    document = SchemaDocument(schema)
    root = document.root
    # Clients understand `$schema` from draft-06 on, so it stays unless a repair needs a newer draft.
    dialect = dialects.declared_dialect(root)
    is_understood = dialect not in (None, Dialect.DRAFT_4) and not is_composite(root)
    has_tuples = any(isinstance(node.get("items"), list) for node in document.nodes)
    keep_dialect = dialect is Dialect.DRAFT_2020 or (is_understood and not has_tuples)
    _reject_external_refs(_normalise(document, patterns.for_javascript, keep_dialect=keep_dialect))
    _expand_boolean_schemas(document)
    has_refs = _has_refs(document)
    for node in document.nodes:
        if "array" in type_names(node) and node.keys().isdisjoint(("items", "unevaluatedItems")):
            node["items"] = {}
            document.record_repair(node, RepairCode.ADDED_ITEMS)
        if has_refs and node is not root:
            _remove_keywords(document, node, ("$id",))
    if has_refs:
        references.rewrite_pointers(document)
    description_note = ""
    if is_composite(root) or root.get("type") != "object":
        _detach_root(document)
        description_note = flatten(document)
        _declare_object(document)
    if "properties" not in root:
        root["properties"] = {}
        document.record_repair(root, RepairCode.ADDED_PROPERTIES)
    if has_refs:
        _rewrite_pointers(document)
        inline_references(document)
    return _build_result(document, description_note)


def repair_output(schema: Object) -> RepairedSchema:
    """Repair an output schema so that the clients' validators can compile it."""
    document = SchemaDocument(schema)
    root = document.root
    keep_dialect = dialects.declared_dialect(root) is Dialect.DRAFT_2020
    # The TypeScript SDK 1.x reads every schema as draft-07, where `items` covers the tuple too.
    _reject_external_refs(_normalise(document, patterns.for_every_sdk, keep_dialect, "unevaluatedItems"))
    _expand_boolean_schemas(document)
    for node in document.nodes:
        # Clients keep one registry of names for all tools, and the first to claim a name wins.
        named = [k for k, v in node.items() if k not in _NOT_SEARCHED_FOR_IDS and _declares_identifier(v)]
        _remove_keywords(document, node, (*tree.IDENTIFIERS, *sorted(AJV_KEYWORDS), *named))
    if "properties" in root and "type" not in root:
        _detach_root(document)
        _declare_object(document)
    _rewrite_pointers(document)
    _check_output_complexity(document)
    return _build_result(document)


def for_validation(schema: Object, rewrite_pattern: PatternRewriter, max_subschemas: int) -> SchemaDocument:
    """Return what the server's schema means in 2020-12, without annotations. Its references stay resolved."""
    document = SchemaDocument(schema, max_subschemas)
    _normalise(document, rewrite_pattern, keep_dialect=False, for_listing=False)
    for node in document.nodes:
        for keyword in node.keys() - _VALIDATION_KEYWORDS:
            del node[keyword]
    _rewrite_pointers(document)
    return document


def with_opaque_alternatives(schema: Object) -> Object:
    """Rewrite a validation schema so that each `anyOf` and `oneOf` fails as a whole, with no branch errors."""
    document = SchemaDocument(schema)
    references.resolve_refs(document, "$id")
    for node in document.nodes:
        _remove_keywords(document, node, tree.UNEVALUATED)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                node.setdefault("allOf", []).append({"not": {"not": {keyword: node.pop(keyword)}}})
    references.rewrite_pointers(document)
    return document.root


def decode_if_text(raw: Any) -> Any:
    """Decode a schema that was sent as JSON text. Return any other value as it is."""
    if not isinstance(raw, str):
        return raw
    try:
        return decode(raw.encode(errors="replace"), tree.MAX_DEPTH)
    except MalformedJson:
        return raw


def _normalise(
    document: SchemaDocument,
    rewrite_pattern: PatternRewriter,
    keep_dialect: bool,
    rest_keyword: str = "items",
    for_listing: bool = True,
) -> list[str]:
    """Make the document valid 2020-12 that accepts no less. Return its references to other documents."""
    root = document.root
    dialect = dialects.declared_dialect(root)
    if "$schema" in root and not keep_dialect:
        dialect_uri = shorten(str(root.pop("$schema")), 80)
        code = RepairCode.OLD_DIALECT if dialect else RepairCode.UNKNOWN_DIALECT
        document.record_repair(root, code, dialect_uri)
    external_refs = references.resolve_refs(document, "id" if dialect is Dialect.DRAFT_4 else "$id")
    if has_refs := _has_refs(document):
        # A reference can lead to subschemas that have not been counted yet.
        document.refresh()
    for node in walk(root, tree.nested_and_referenced):
        if dialect and dialect < Dialect.DRAFT_2020 and not keep_dialect:
            dialects.translate(document, node, dialect)
        dialects.upgrade_legacy_syntax(document, node, rest_keyword)
        repair_node(document, node, rewrite_pattern)
        if node is not root and "$schema" in node and not (keep_dialect and _same_draft(node, root)):
            _remove_keywords(document, node, ("$schema",))
        # A property that is mirrored in a header must keep a single type.
        if "nullable" in node and not (for_listing and tree.HEADER_ANNOTATION in node and "type" in node):
            translate_nullable(document, node)
    if has_refs:
        references.remove_ref_cycles(document)
    document.propagate_loosening()
    if has_refs or document.repairs:
        document.refresh()
    return external_refs


def _same_draft(node: Object, root: Object) -> bool:
    return dialects.declared_dialect(node) is dialects.declared_dialect(root)


def _has_refs(document: SchemaDocument) -> bool:
    return any("$ref" in node for node in document.nodes)


def _rewrite_pointers(document: SchemaDocument) -> None:
    references.rewrite_pointers(document)
    document.refresh()


def _remove_keywords(document: SchemaDocument, node: Object, keywords: tuple[str, ...]) -> None:
    for keyword in keywords:
        if keyword in node:
            del node[keyword]
            document.record_repair(node, RepairCode.REMOVED_KEYWORD, shorten(keyword, 40))


def _expand_boolean_schemas(document: SchemaDocument) -> None:
    for node in document.nodes:
        for name, schema in node.get("properties", {}).items():
            if isinstance(schema, bool):
                node["properties"][name] = {} if schema else {"not": {}}
                document.record_repair(node, RepairCode.BOOLEAN_SCHEMA, shorten(name, 40))


def _detach_root(document: SchemaDocument) -> None:
    """Before the root changes, give the references to it a copy that keeps its meaning."""
    root = document.root
    if any(ref_target(node) is root for node in document.nodes):
        copy = copy_for_inlining(root)
        for node in (*document.nodes, *walk(copy)):
            if ref_target(node) is root:
                node["$ref"] = ResolvedRef.to(copy, node["$ref"])


def _declare_object(document: SchemaDocument) -> None:
    root = document.root
    if not may_be_object(root):
        raise UnusableSchema(f"describes {' or '.join(type_names(root))}, not an object")
    if root.get("type") != "object":
        root["type"] = "object"
        document.record_repair(root, RepairCode.ROOT_TYPE)


def _declares_identifier(value: Any) -> bool:
    return isinstance(value, dict) and any(
        (key in tree.IDENTIFIERS and isinstance(member, str))
        or any(map(_declares_identifier, member if isinstance(member, list) else [member]))
        for key, member in value.items()
    )


def _reject_external_refs(addresses: list[str]) -> None:
    if addresses:
        # The address is left out: it may carry credentials.
        raise UnusableSchema("has a $ref to another document, and those are never fetched")


def _check_output_complexity(document: SchemaDocument) -> None:
    targets = {id(t): t for node in document.nodes if (t := ref_target(node)) is not None}
    uses = Counter(id(ref_target(node)) for node in document.nodes)
    if len(targets) > MAX_OUTPUT_TARGETS:
        raise UnusableSchema(f"refers to more than {MAX_OUTPUT_TARGETS} definitions")
    size = len(document.nodes)
    for key, target in targets.items():
        parts = list(walk(target))
        size += len(parts) * (1 if any("$ref" in part for part in parts) else uses[key])
    if size > MAX_OUTPUT_SUBSCHEMAS:
        raise UnusableSchema(f"compiles to more than {MAX_OUTPUT_SUBSCHEMAS:,} subschemas")
    for node in document.nodes:
        if any(len(node.get(keyword, ())) > MAX_OUTPUT_LIST for keyword in ("anyOf", "oneOf")):
            raise UnusableSchema(f"has more than {MAX_OUTPUT_LIST} alternatives in one place")


def _build_result(document: SchemaDocument, description_note: str = "") -> RepairedSchema:
    if document.repairs:
        document.refresh()
    return RepairedSchema(references.to_plain_json(document), document.repairs, description_note)
