"""Flattening of a root that is made of alternatives into one plain object, which every model API accepts."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.document import RepairCode, SchemaDocument, UnusableSchema, replace_contents
from tidegate.catalog.schema.references import copy_for_inlining
from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.catalog.schema.tree import ref_target, walk
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object

MAX_NOTE_LENGTH = 1_000
MAX_MERGE_STEPS = 1_000_000

_CONDITIONS = ("if", "then", "else", "not", "dependentRequired")
_QUANTIFIERS = {"oneOf": "exactly one", "anyOf": "at least one"}


def is_composite(root: Object) -> bool:
    return not root.keys().isdisjoint((*tree.COMBINATORS, "$ref"))


def flatten(document: SchemaDocument) -> str:
    """Merge the root's combinators and `$ref` into its properties.

    Returns the rules that the schema no longer states, as prose for the tool's description.
    """
    root = document.root
    while (target := ref_target(root)) is not None and _is_bare_ref(root):
        del root["$ref"]
        replace_contents(root, copy_for_inlining(target) | root)
        document.record_repair(root, RepairCode.ROOT_REF)
    if not is_composite(root):
        return ""
    _check_merge_cost(root)
    unconditional = list(walk(root, tree.all_of_parts))
    note = " ".join(sentence for node in unconditional for sentence in _describe_rules(node, node is root))
    properties = _merge_properties(root, unconditional)
    always = _names_in_every_branch(root, lambda node: set(node.get("required", ())))
    named = [name for node in walk(root, tree.combinator_branches) for name in node.get("required", ())]
    required = [name for name in dict.fromkeys(named) if name in always]
    for keyword in (*tree.COMBINATORS, "$ref", "unevaluatedProperties"):
        if root.pop(keyword, None) is not None:
            document.record_repair(root, RepairCode.FLATTENED_ROOT, keyword)
    root["properties"] = properties
    if required:
        root["required"] = required
    return shorten(note, MAX_NOTE_LENGTH)


def _check_merge_cost(root: Object) -> None:
    """Refuse a root that is too costly to merge. Merging may carry every name through every alternative."""
    parts = list(walk(root, tree.combinator_branches))
    names = {name for part in parts for k in ("properties", "required") for name in part.get(k, ())}
    if len(parts) * (len(parts) + len(names)) > MAX_MERGE_STEPS:
        raise UnusableSchema("has too many alternatives and properties at its root to merge")


def _is_bare_ref(root: Object) -> bool:
    return root.keys() & tree.ASSERTIONS <= {"$ref", "type"}


def _merge_properties(root: Object, unconditional: list[Object]) -> Object:
    merged = dict(root.get("properties", {}))
    for node in unconditional[1:]:
        for name, schema in node.get("properties", {}).items():
            if not merged.get(name):
                merged[name] = tree.deep_copy(schema)
    variants: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for node in walk(root, tree.combinator_branches):
        for name, schema in node.get("properties", {}).items():
            if name not in merged:
                variants[name].setdefault(_to_json(schema), schema)

    def described(node: Object) -> set[str]:
        closed = node.get("additionalProperties") is False and "patternProperties" not in node
        return set(variants if closed else node.get("properties", ()))

    covered = _names_in_every_branch(root, described)
    for name, schemas in variants.items():
        choices = tree.deep_copy([*schemas.values()])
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


def _names_in_every_branch(root: Object, names_of: Callable[[Object], set[str]]) -> set[str]:
    """Return the names that `names_of` gives whichever alternatives an object matches."""
    names: dict[int, set[str]] = {}
    for node in tree.walk_bottom_up(walk(root, tree.combinator_branches), tree.combinator_branches):
        found = names_of(node).union(*(names[id(part)] for part in tree.all_of_parts(node)))
        for keyword in _QUANTIFIERS:
            if branches := _object_branches(node, keyword):
                found |= set.intersection(*(names.get(id(branch), set()) for branch in branches))
        names[id(node)] = found
    return names[id(root)]


def _object_branches(node: Object, keyword: str) -> list[Object]:
    branches: list[Any] = [{} if branch is True else branch for branch in node.get(keyword, ())]
    return [branch for branch in branches if branch is not False and may_be_object(branch)]


def may_be_object(node: Object) -> bool:
    return "type" not in node or "object" in type_names(node)


def _describe_rules(node: Object, is_root: bool) -> list[str]:
    rules = []
    for keyword, quantifier in _QUANTIFIERS.items():
        if len(branches := _object_branches(node, keyword)) > 1:
            forms = "; ".join(f"({_describe_branch(branch)})" for branch in branches[:20])
            rules.append(f"The arguments must match {quantifier} of these forms: {forms}.")
    conditions = {keyword: node[keyword] for keyword in _CONDITIONS if keyword in node}
    if conditions and not is_root:
        rules.append(f"The arguments must also match {_to_json(conditions)}.")
    return rules


def _describe_branch(branch: Object) -> str:
    parts = list(walk(branch, tree.all_of_parts))
    required = {name: True for part in parts for name in part.get("required", ())}
    properties = {name: sub for part in parts for name, sub in part.get("properties", {}).items()}
    terms = []
    for name in required | properties:
        schema = properties.get(name, {})
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        term = f"{name} = {_to_json(values[0])}" if len(values) == 1 else name
        terms.append(term if name in required else f"optional {term}")
    return ", ".join(terms) or _to_json(branch)


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
