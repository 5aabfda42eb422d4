"""The three forms of a server's schema: listed as input, listed as output, and for checking."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from tidegate.catalog.schema import dialects, patterns, references
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.document import MAX_DEPTH, Document, Unusable
from tidegate.catalog.schema.flattening import flatten, is_composite, may_be_object
from tidegate.catalog.schema.inlining import body_of, inline
from tidegate.catalog.schema.mending import Respell, allow_null, mend, type_names
from tidegate.catalog.schema.tree import (
    ASSERTIONS,
    HOLDERS,
    IDENTIFIERS,
    MIRRORED,
    UNEVALUATED,
    Link,
    nested_or_linked,
    target_of,
    walk,
    words,
)
from tidegate.core.text import shortened
from tidegate.wire.codec import MalformedJson, Object, decode

# Ajv compiles by recursion and copies a target's code to each use; beyond these it may overflow.
MAX_OUTPUT_SUBSCHEMAS = 5_000
MAX_OUTPUT_TARGETS = 100
MAX_OUTPUT_LIST = 500

# Ajv gives these a meaning of its own, and throws on most uses of them.
_AJV_KEYWORDS = words(
    "id $async formatMinimum formatMaximum formatExclusiveMinimum formatExclusiveMaximum"
)
_KEPT_FOR_CHECKING = ASSERTIONS - {"dependencies"} | {"default", "format"}
_NEVER_SEARCHED = HOLDERS | {"default", "const", "dependentRequired"}


@dataclass(frozen=True)
class Listed:
    schema: Object
    repairs: list[str]
    unsaid: str = ""
    """A rule that the schema had to give up, in words for the tool's description."""


def as_input(schema: Object) -> Listed:
    document = Document(schema)
    root = document.root
    # Clients read the labels from draft-06 on, so one stays unless the schema must outgrow it.
    dialect = dialects.declared(root)
    keep_label = dialect is Dialect.DRAFT_2020 or (
        dialect not in (None, Dialect.DRAFT_4)
        and not is_composite(root)
        and not any(isinstance(node.get("items"), list) for node in document.nodes)
    )
    _refuse_outside(_normalise(document, patterns.for_javascript, keep_label=keep_label))
    _spell_out_booleans(document)
    linked = _has_links(document)
    for node in document.nodes:
        if "array" in type_names(node) and node.keys().isdisjoint(("items", "unevaluatedItems")):
            node["items"] = {}
            document.note(node, "added items")
        if linked and node is not root:
            _remove(document, node, ("$id",))
    if linked:
        references.repoint(document)
    unsaid = ""
    if is_composite(root) or root.get("type") != "object":
        _detach_root(document)
        unsaid = flatten(document)
        _declare_object(document)
    if "properties" not in root:
        root["properties"] = {}
        document.note(root, "added properties")
    if linked:
        _repoint(document)
        inline(document)
    return _finished(document, unsaid)


def as_output(schema: Object) -> Listed:
    document = Document(schema)
    root = document.root
    keep_label = dialects.declared(root) is Dialect.DRAFT_2020
    # The TypeScript SDK 1.x reads every schema as draft-07, where `items` covers the tuple too.
    outside = _normalise(document, patterns.for_every_sdk, keep_label, "unevaluatedItems")
    _refuse_outside(outside)
    _spell_out_booleans(document)
    for node in document.nodes:
        # Clients keep one registry of names for all tools, and the first to claim a name wins.
        named = [k for k, v in node.items() if k not in _NEVER_SEARCHED and _claims_a_name(v)]
        _remove(document, node, (*IDENTIFIERS, *sorted(_AJV_KEYWORDS), *named))
    if "properties" in root and "type" not in root:
        _detach_root(document)
        _declare_object(document)
    _repoint(document)
    _refuse_intricate(document)
    return _finished(document)


def for_checking(schema: Object, respell: Respell, max_subschemas: int) -> Document:
    """The server's meaning in 2020-12, with nothing for people. Its references are still links."""
    document = Document(schema, max_subschemas)
    _normalise(document, respell, keep_label=False, listing=False)
    for node in document.nodes:
        for keyword in node.keys() - _KEPT_FOR_CHECKING:
            del node[keyword]
    _repoint(document)
    return document


def with_opaque_alternatives(schema: Object) -> Object:
    """A checking form that fails an `anyOf` or `oneOf` as a whole, gathering no branch's errors."""
    document = Document(schema)
    references.link(document, "$id")
    for node in document.nodes:
        _remove(document, node, UNEVALUATED)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                node.setdefault("allOf", []).append({"not": {"not": {keyword: node.pop(keyword)}}})
    references.repoint(document)
    return document.root


def parsed(raw: Any) -> Any:
    """A schema that was sent as JSON text, decoded. Any other value as it is."""
    if not isinstance(raw, str):
        return raw
    try:
        return decode(raw.encode(errors="replace"), MAX_DEPTH)
    except MalformedJson:
        return raw


def _normalise(
    document: Document,
    respell: Respell,
    keep_label: bool,
    rest_keyword: str = "items",
    listing: bool = True,
) -> list[str]:
    """Make the document valid 2020-12 that accepts no less. Returns its outside references."""
    root = document.root
    dialect = dialects.declared(root)
    if "$schema" in root and not keep_label:
        label = shortened(str(root.pop("$schema")), 80)
        kind = "translated from" if dialect else "read as 2020-12 the unsupported dialect"
        document.note(root, f"{kind} {label}")
    outside = references.link(document, "id" if dialect is Dialect.DRAFT_4 else "$id")
    if linked := _has_links(document):
        # A reference can lead to subschemas that have not been counted yet.
        document.refresh()
    for node in walk(root, nested_or_linked):
        if dialect and dialect < Dialect.DRAFT_2020 and not keep_label:
            dialects.translate(document, node, dialect)
        dialects.update_spelling(document, node, rest_keyword)
        mend(document, node, respell)
        if node is not root and "$schema" in node and not (keep_label and _same_draft(node, root)):
            _remove(document, node, ("$schema",))
        # A property that is mirrored in a header must keep a single type.
        if "nullable" in node and not (listing and MIRRORED in node and "type" in node):
            allow_null(document, node)
    if linked:
        references.cut_loops(document)
    document.keep_accepting()
    if linked or document.repairs:
        document.refresh()
    return outside


def _same_draft(node: Object, root: Object) -> bool:
    return dialects.declared(node) is dialects.declared(root)


def _has_links(document: Document) -> bool:
    return any("$ref" in node for node in document.nodes)


def _repoint(document: Document) -> None:
    references.repoint(document)
    document.refresh()


def _remove(document: Document, node: Object, keywords: tuple[str, ...]) -> None:
    for keyword in keywords:
        if keyword in node:
            del node[keyword]
            document.note(node, f"removed {shortened(keyword, 40)}")


def _spell_out_booleans(document: Document) -> None:
    for node in document.nodes:
        for name, schema in node.get("properties", {}).items():
            if isinstance(schema, bool):
                node["properties"][name] = {} if schema else {"not": {}}
                document.note(node, f"spelt out the boolean schema of {shortened(name, 40)}")


def _detach_root(document: Document) -> None:
    """Before the root changes, give the references to it a copy that keeps its meaning."""
    root = document.root
    if any(target_of(node) is root for node in document.nodes):
        copy = body_of(root)
        for node in (*document.nodes, *walk(copy)):
            if target_of(node) is root:
                node["$ref"] = Link.to(copy, node["$ref"])


def _declare_object(document: Document) -> None:
    root = document.root
    if not may_be_object(root):
        raise Unusable(f"describes {' or '.join(type_names(root))}, not an object")
    if root.get("type") != "object":
        root["type"] = "object"
        document.note(root, "set type to object")


def _claims_a_name(value: Any) -> bool:
    return isinstance(value, dict) and any(
        (key in IDENTIFIERS and isinstance(member, str))
        or any(map(_claims_a_name, member if isinstance(member, list) else [member]))
        for key, member in value.items()
    )


def _refuse_outside(addresses: list[str]) -> None:
    if addresses:
        # The address is left out: it may carry credentials.
        raise Unusable("has a $ref to another document, and those are never fetched")


def _refuse_intricate(document: Document) -> None:
    targets = {id(t): t for node in document.nodes if (t := target_of(node)) is not None}
    uses = Counter(id(target_of(node)) for node in document.nodes)
    if len(targets) > MAX_OUTPUT_TARGETS:
        raise Unusable(f"refers to more than {MAX_OUTPUT_TARGETS} definitions")
    size = len(document.nodes)
    for key, target in targets.items():
        parts = list(walk(target))
        size += len(parts) * (1 if any("$ref" in part for part in parts) else uses[key])
    if size > MAX_OUTPUT_SUBSCHEMAS:
        raise Unusable(f"compiles to more than {MAX_OUTPUT_SUBSCHEMAS:,} subschemas")
    for node in document.nodes:
        if any(len(node.get(keyword, ())) > MAX_OUTPUT_LIST for keyword in ("anyOf", "oneOf")):
            raise Unusable(f"has more than {MAX_OUTPUT_LIST} alternatives in one place")


def _finished(document: Document, unsaid: str = "") -> Listed:
    if document.repairs:
        document.refresh()
    return Listed(references.unlink(document), document.repairs, unsaid)
