"""Estimates of what a schema costs to compile and to apply, and the fallback for one that costs too much.

The cost must be known beforehand, because the validator cannot be interrupted.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tidegate.catalog.schema import dialects, tree
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.patterns import expanded_length, for_javascript
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.catalog.schema.tree import ref_target, walk
from tidegate.core.wire.codec import Object

MAX_PASSES = 100
MAX_NESTING = 200
MAX_EXPANDED_SUBSCHEMAS = 5_000
MAX_REFERRED_PROPERTIES = 50_000
MAX_PATH_LENGTH = 2_000

_CHARACTERS_PER_STEP = 1_000
_IGNORE_CASE_FLAG = "(?i)"
_WIDE_SET = re.compile(r"\[\^|\\[DSWux]|[^\x00-\x7f]")
_UNICODE_PROPERTY = re.compile(r"\\[pP]")
_MAX_AUTOMATON_COST = 6_000


MAX_FALLBACK_PROPERTIES = 500

_MAX_NAME_LENGTH = 200
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")


def is_linear(root: Object) -> bool:
    """Return whether each value, in any arguments, takes at most `MAX_PASSES` cheap steps to validate."""
    passes: dict[int, int] = {}
    heights: dict[int, int] = {}
    for node in tree.walk_bottom_up(walk(root, tree.applied_schemas), tree.applied_schemas):
        if "pattern" in node or "patternProperties" in node:
            return False
        # A value lies under at most one property, so only the costliest property counts.
        named = [passes.get(id(sub), 1) for sub in node.get("properties", {}).values()]
        total = sum(passes[id(sub)] for sub in tree.applied_schemas(node))
        booleans = sum(isinstance(sub, bool) for sub in node.get("properties", {}).values())
        count = 1 + _own_steps(node, None) + total + booleans - sum(named) + max(named, default=0)
        passes[id(node)] = min(count * _evaluation_factor(node), MAX_PASSES + 1)
        heights[id(node)] = 1 + max((heights[id(sub)] for sub in tree.applied_schemas(node)), default=0)
    return id(root) in passes and passes[id(root)] <= MAX_PASSES and heights[id(root)] <= MAX_NESTING


def compiles_quickly(root: Object) -> bool:
    """Return whether the schema is cheap enough to compile on the event loop.

    The compiler keeps the whole path of each keyword, reads a target's properties again for each reference to it, and
    expands every branch, reference and pattern in reach of `unevaluated…`.
    """
    nodes = list(walk(root, tree.applied_schemas))
    if _longest_path(root) > MAX_PATH_LENGTH:
        return False
    targets = filter(None, map(ref_target, nodes))
    if sum(len(target.get("properties", ())) for target in targets) > MAX_REFERRED_PROPERTIES:
        return False
    if all(_evaluation_factor(node) == 1 for node in nodes):
        return True
    if any("patternProperties" in node for node in nodes):
        return False
    sizes: dict[int, int] = {}
    for node in tree.walk_bottom_up(nodes, tree.applied_schemas):
        sizes[id(node)] = _evaluation_factor(node) * (1 + sum(sizes[id(sub)] for sub in tree.applied_schemas(node)))
    return sizes.get(id(root), MAX_EXPANDED_SUBSCHEMAS + 1) <= MAX_EXPANDED_SUBSCHEMAS


def pattern_compile_cost(pattern: str) -> int | None:
    """Estimate the microseconds that compiling a pattern takes. Return None if that cannot be estimated."""
    body = pattern.removeprefix(_IGNORE_CASE_FLAG)
    if for_javascript(body) is None:
        return None
    properties = len(_UNICODE_PROPERTY.findall(body))
    is_wide = _WIDE_SET.search(body)
    if body != pattern and (properties or is_wide):
        return None  # Case is folded one character at a time, and a set can hold a million.
    each = 300 if properties else 8 if is_wide or "." in body else 1
    return 60 + 2 * len(body) + 50 * properties + min(each * expanded_length(body), _MAX_AUTOMATON_COST)


def fits_step_budget(root: Object, arguments: Object, steps: int) -> bool:
    """Return whether validating these arguments takes at most `steps`, assuming that no branch ends early."""
    pending: list[tuple[Object, Any, int, int]] = [(root, arguments, 0, 1)]
    while pending:
        node, value, nesting, times = pending.pop()
        times *= _evaluation_factor(node)
        steps -= times * _own_steps(node, value)
        for schema, part in _applications(node, value):
            steps -= times
            if steps < 0:
                break
            if isinstance(schema, dict):
                pending.append((schema, part, nesting + 1, times))
        if steps < 0 or nesting > MAX_NESTING:
            return False
    return True


def _longest_path(value: Any) -> int:
    if isinstance(value, dict):
        return max((len(key) + 1 + _longest_path(part) for key, part in value.items()), default=0)
    return max(map(_longest_path, value), default=0) if isinstance(value, list) else 0


def _evaluation_factor(node: Object) -> int:
    """Return how many times a node's subschemas may run. Finding what is unevaluated runs them again."""
    return 1 if node.keys().isdisjoint(tree.UNEVALUATED) else 3


def _own_steps(node: Object, value: Any) -> int:
    steps = len(node.get("required", ())) + len(node.get("enum", ())) // 10
    if isinstance(value, str):
        passes = 1 + expanded_length(node.get("pattern", ""))
        return steps + len(value) * passes // _CHARACTERS_PER_STEP
    if isinstance(value, dict) and "patternProperties" in node:
        passes = sum(map(expanded_length, node["patternProperties"]))
        steps += sum(map(len, value)) * passes // _CHARACTERS_PER_STEP
    return steps + (len(value) if isinstance(value, dict | list) else 0)


def _applications(node: Object, value: Any) -> Iterator[tuple[Any, Any]]:
    for schema in tree.in_place_schemas(node):
        yield schema, value
    if isinstance(value, dict):
        properties = node.get("properties", {})
        others = [node[k] for k in ("additionalProperties", "unevaluatedProperties") if k in node]
        for name, member in value.items():
            for schema in [properties[name]] if name in properties else others:
                yield schema, member
            for schema in node.get("patternProperties", {}).values():
                yield schema, member
            if "propertyNames" in node:
                yield node["propertyNames"], name
    elif isinstance(value, list):
        yield from zip(node.get("prefixItems", ()), value, strict=False)
        for keyword in ("items", "contains", "unevaluatedItems"):
            if keyword in node:
                yield from ((node[keyword], item) for item in value)


def fallback_schema(schema: Object) -> Object:
    """Return a schema that is cheap for any arguments: the top-level required names, types and bounds.

    The input may be just as the server wrote it, so only the parts that need no repair are kept.
    """
    properties, required = schema.get("properties"), schema.get("required")
    if "$ref" in schema:  # An older draft ignores whatever stands beside a reference.
        return {}
    members = islice(properties.items(), MAX_FALLBACK_PROPERTIES) if isinstance(properties, dict) else ()
    names = required[:MAX_FALLBACK_PROPERTIES] if isinstance(required, list) else []
    names = [name for name in filter(_is_short, names) if not _has_default(properties, name)]
    is_old_draft = (dialects.declared_dialect(schema) or Dialect.DRAFT_2020) <= Dialect.DRAFT_7
    checks = {
        name: _type_and_bounds(member)
        for name, member in members
        if _is_short(name) and isinstance(member, dict)
        if "nullable" not in member and not (is_old_draft and "$ref" in member)
    }
    fallback: Object = replace_lone_surrogates({"properties": checks, "required": list(dict.fromkeys(names))})
    return fallback


def _has_default(properties: Any, name: str) -> bool:
    member = properties.get(name) if isinstance(properties, dict) else None
    return isinstance(member, dict) and "default" in member


def _is_short(name: Any) -> bool:
    return isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH


def _type_and_bounds(member: Object) -> Object:
    bounds: Object = {key: member.get(key) for key in ("minimum", "maximum")}
    rules: Object = {key: bound for key, bound in bounds.items() if type(bound) in (int, float) and abs(bound) < 2**63}
    declared = member.get("type")
    types = declared if isinstance(declared, list) else [declared]
    if 0 < len(types) <= len(_TYPES) and all(name in _TYPES for name in types):
        rules["type"] = list(dict.fromkeys(types))
    return rules
