"""Turning a root made of alternatives into one plain object, which every model API accepts."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tidegate.catalog.schema.document import Document, Unusable, refill
from tidegate.catalog.schema.inlining import body_of
from tidegate.catalog.schema.mending import type_names
from tidegate.catalog.schema.tree import (
    ASSERTIONS,
    COMBINATORS,
    bottom_up,
    combined,
    conjoined,
    copied,
    target_of,
    walk,
)
from tidegate.core.text import shortened
from tidegate.wire.codec import Object

MAX_NOTE = 1_000
MAX_MERGE_STEPS = 1_000_000

_CONDITIONS = ("if", "then", "else", "not", "dependentRequired")
_QUANTITIES = {"oneOf": "exactly one", "anyOf": "at least one"}


def is_composite(root: Object) -> bool:
    return not root.keys().isdisjoint((*COMBINATORS, "$ref"))


def flatten(document: Document) -> str:
    """Returns, in words for the tool's description, what the schema no longer says."""
    root = document.root
    while (target := target_of(root)) is not None and _only_refers(root):
        del root["$ref"]
        refill(root, body_of(target) | root)
        document.note(root, "inlined the $ref at the root")
    if not is_composite(root):
        return ""
    _refuse_wide(root)
    certain = list(walk(root, conjoined))
    note = " ".join(sentence for node in certain for sentence in _rules(node, node is root))
    properties = _merged_properties(root, certain)
    always = _guaranteed(root, lambda node: set(node.get("required", ())))
    named = [name for node in walk(root, combined) for name in node.get("required", ())]
    required = [name for name in dict.fromkeys(named) if name in always]
    for keyword in (*COMBINATORS, "$ref", "unevaluatedProperties"):
        if root.pop(keyword, None) is not None:
            document.note(root, f"flattened {keyword} at the root")
    root["properties"] = properties
    if required:
        root["required"] = required
    return shortened(note, MAX_NOTE)


def _refuse_wide(root: Object) -> None:
    """Merging may carry every name through every alternative."""
    parts = list(walk(root, combined))
    names = {name for part in parts for k in ("properties", "required") for name in part.get(k, ())}
    if len(parts) * (len(parts) + len(names)) > MAX_MERGE_STEPS:
        raise Unusable("has too many alternatives and properties at its root to merge")


def _only_refers(root: Object) -> bool:
    return root.keys() & ASSERTIONS <= {"$ref", "type"}


def _merged_properties(root: Object, certain: list[Object]) -> Object:
    merged = dict(root.get("properties", {}))
    for node in certain[1:]:
        for name, schema in node.get("properties", {}).items():
            if not merged.get(name):
                merged[name] = copied(schema)
    variants: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for node in walk(root, combined):
        for name, schema in node.get("properties", {}).items():
            if name not in merged:
                variants[name].setdefault(_as_text(schema), schema)

    def described(node: Object) -> set[str]:
        closed = node.get("additionalProperties") is False and "patternProperties" not in node
        return set(variants if closed else node.get("properties", ()))

    covered = _guaranteed(root, described)
    for name, schemas in variants.items():
        choices = copied([*schemas.values()])
        if name not in covered and {} not in choices:
            # Some alternative says nothing of this property, and so takes any value for it.
            choices.append({})
        merged[name] = choices[0] if len(choices) == 1 else _any_of(choices)
    return merged


def _any_of(choices: list[Object]) -> Object:
    descriptions = {choice["description"] for choice in choices if "description" in choice}
    shared = {"description": descriptions.pop()} if len(descriptions) == 1 else {}
    for choice in choices if shared else ():
        choice.pop("description", None)
    return {"anyOf": choices, **shared}


def _guaranteed(root: Object, own: Callable[[Object], set[str]]) -> set[str]:
    """The names that hold whichever alternatives an object matches."""
    names: dict[int, set[str]] = {}
    for node in bottom_up(walk(root, combined), combined):
        found = own(node).union(*(names[id(part)] for part in conjoined(node)))
        for keyword in _QUANTITIES:
            if branches := _object_branches(node, keyword):
                found |= set.intersection(*(names.get(id(branch), set()) for branch in branches))
        names[id(node)] = found
    return names[id(root)]


def _object_branches(node: Object, keyword: str) -> list[Object]:
    branches: list[Any] = [{} if branch is True else branch for branch in node.get(keyword, ())]
    return [branch for branch in branches if branch is not False and may_be_object(branch)]


def may_be_object(node: Object) -> bool:
    return "type" not in node or "object" in type_names(node)


def _rules(node: Object, is_root: bool) -> list[str]:
    rules = []
    for keyword, quantity in _QUANTITIES.items():
        if len(branches := _object_branches(node, keyword)) > 1:
            forms = "; ".join(f"({_form(branch)})" for branch in branches[:20])
            rules.append(f"The arguments must match {quantity} of these forms: {forms}.")
    conditions = {keyword: node[keyword] for keyword in _CONDITIONS if keyword in node}
    if conditions and not is_root:
        rules.append(f"The arguments must also match {_as_text(conditions)}.")
    return rules


def _form(branch: Object) -> str:
    parts = list(walk(branch, conjoined))
    required = {name: True for part in parts for name in part.get("required", ())}
    properties = {name: sub for part in parts for name, sub in part.get("properties", {}).items()}
    terms = []
    for name in required | properties:
        schema = properties.get(name, {})
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        term = f"{name} = {_as_text(values[0])}" if len(values) == 1 else name
        terms.append(term if name in required else f"optional {term}")
    return ", ".join(terms) or _as_text(branch)


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
