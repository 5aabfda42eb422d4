"""Schemas that real clients refuse. The catalog's repairs find most, and this names their cause."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from tidegate.catalog.header_params import InvalidHeaderParam, header_params_of
from tidegate.catalog.schema import dialects, references, tree, variants
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.document import SchemaDocument, UnusableSchema
from tidegate.catalog.schema.surrogates import has_lone_surrogate, replace_lone_surrogates
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names

_OLD_SYNTAX = r"made prefixItems of (a list of items)|translated (a boolean exclusive\w+)"

# The first that matches decides. None is for a repair that only follows from another.
_ISSUES_BY_REPAIR: tuple[tuple[str, LintCode | None, str], ...] = (
    ("added items", LintCode.SCHEMA_ARRAY_ITEMS, "has an array without `items`"),
    ("added properties", LintCode.SCHEMA_NO_PROPERTIES, "has no `properties`"),
    ("set type to object", LintCode.SCHEMA_ROOT_TYPE, "does not have the root `type` object"),
    (r"flattened (\w+Of) at the root", LintCode.SCHEMA_ROOT_COMBINATOR, r"has `\1` at its root"),
    (r"(?:flattened|inlined the) \$ref at the root", LintCode.SCHEMA_REF, "has `$ref` at its root"),
    ("spelt out the boolean schema of (.*?)", LintCode.SCHEMA_BOOLEAN, r"gives `\1` a boolean schema"),
    (r"removed (an unresolvable|an endless|a too long chain of) (\$\w+)", LintCode.SCHEMA_BROKEN_REF, r"has \1 `\2`"),
    (r"inlined \$ref|made \$ref of \S+", LintCode.SCHEMA_REF, "uses `$ref`"),
    (r"(?:respelt|removed (?:an )?unportable) (\w+)", LintCode.SCHEMA_PATTERN, r"has an unportable `\1`"),
    (r"(?:translated from|read as 2020-12 the unsupported dialect) (.*)", LintCode.SCHEMA_DIALECT, r"declares \1"),
    ("(?:removed|translated) (nullable)", LintCode.SCHEMA_DIALECT, "uses OpenAPI's `nullable`"),
    (r"removed (\$schema|\$?id|\$\w*[aA]nchor|\$async|format[A-Z]\w+)", None, ""),
    (r"removed an invalid \$(?:vocabulary|dynamicRef|recursiveRef)", None, ""),
    (r"removed \S+, which .*|(?:rewrote|made anyOf|flattened|translated dependencies).*", None, ""),
    (r"removed (a null|an invalid) (\S+)", LintCode.SCHEMA_INVALID, r"has \1 `\2`"),
    (r"corrected (\S+)", LintCode.SCHEMA_INVALID, r"has an invalid `\1`"),
    ("moved required: true .*?", LintCode.SCHEMA_INVALID, "has `required: true` on a property"),
    ("unwrapped .*?", LintCode.SCHEMA_INVALID, "has a whole schema in place of `properties`"),
    (_OLD_SYNTAX, LintCode.SCHEMA_INVALID, r"has \1\2, an older draft's spelling"),
    ("removed (.*?)", LintCode.SCHEMA_DIALECT, r"has `\1`, which some validators misread"),
)
_LOCATION_SUFFIX = "(?: at (?P<place>.*))?"


def check_input_schema(raw: Any) -> tuple[Object, list[LintIssue]]:
    """The schema in a form that is safe to read, and its faults."""
    schema, issues = _check_schema("inputSchema", raw, variants.repair_input)
    if schema and isinstance(raw, dict):
        try:
            header_params_of(raw)
        except InvalidHeaderParam as error:
            issues.append(LintIssue(LintCode.SCHEMA_HEADER, f"{error}, so HTTP clients drop the tool"))
    return schema, issues


def check_output_schema(raw: Any) -> list[LintIssue]:
    schema, issues = _check_schema("outputSchema", raw, variants.repair_output)
    if schema and schema.get("type") != "object":
        problem = "its outputSchema is no object's, which clients before 2026-07-28 refuse"
        issues.append(LintIssue(LintCode.SCHEMA_DIALECT, problem))
    return issues


def repair_as_problem(repair: str) -> str:
    """The repair of a field outside the schemas, as what was wrong."""
    repair = repair.replace("corrected", "has an invalid", 1)
    return re.sub("^(removed|replaced)", "has", repair)


def _check_schema(
    field: str, raw: Any, repair: Callable[[Object], variants.RepairedSchema]
) -> tuple[Object, list[LintIssue]]:
    issues, schema = [], variants.decode_if_text(raw)
    if not isinstance(raw, dict):
        what = "missing or null" if raw is None else "not an object"
        issues.append(LintIssue(LintCode.SCHEMA_MISSING, f"its {field} is {what}"))
    if not isinstance(schema, dict):
        return {}, issues
    try:
        schema = SchemaDocument(schema).root  # Refuses what is too deep to walk.
        if has_lone_surrogate(schema):
            schema = replace_lone_surrogates(schema)
            issues.append(LintIssue(LintCode.SCHEMA_INVALID, f"its {field} has half of a surrogate pair"))
        repaired = repair(schema)
        found = [*_issues_from_repairs(field, repaired.repairs, schema), *_check_unrepairable(repaired.schema)]
    except UnusableSchema as error:
        return {}, [*issues, LintIssue(LintCode.SCHEMA_UNUSABLE, f"its {field} {error}")]
    return repaired.schema, issues + [LintIssue(code, f"its {field} {what}") for code, what in found]


def _issues_from_repairs(field: str, repairs: list[str], schema: Object) -> Iterator[LintIssue]:
    is_older = dialects.declared_dialect(schema) not in (None, Dialect.DRAFT_2020)
    locations: dict[LintIssue, list[str]] = defaultdict(list)
    for repair in repairs:
        for pattern, code, problem in (*_ISSUES_BY_REPAIR, ("(.*?)", LintCode.SCHEMA_INVALID, r"needs a repair: \1")):
            if found := re.fullmatch(f"(?:{pattern}){_LOCATION_SUFFIX}", repair, re.DOTALL):
                if pattern is _OLD_SYNTAX and is_older:
                    code = LintCode.SCHEMA_DIALECT
                # An input loses a pattern only if no spelling of it suits JavaScript.
                if field == "inputSchema" and repair.startswith("removed an unportable"):
                    code, problem = LintCode.SCHEMA_INVALID, r"has a `\1` that JavaScript refuses"
                if code:
                    locations[LintIssue(code, found.expand(problem))] += filter(None, [found["place"]])
                break
    for (code, problem), where in locations.items():
        yield LintIssue(code, f"{problem} at {quote_names(where)}" if where else problem)


def _check_unrepairable(schema: Object) -> Iterator[LintIssue]:
    document = SchemaDocument(schema)
    references.resolve_refs(document, "$id")
    nodes = list(tree.walk(document.root, tree.nested_and_referenced))
    if len(list(tree.walk_bottom_up(nodes, tree.nested_and_referenced))) < len(nodes):
        yield LintIssue(LintCode.SCHEMA_RECURSIVE, "has a `$ref` that leads back to itself")
    # A branch may require what its parent or a sibling describes.
    branches = {id(branch) for node in nodes for _, branch in tree.children(node, tree.IN_PLACE_APPLICATORS)}
    unknown: list[str] = []
    for node in nodes:
        is_record = "properties" in node and "patternProperties" not in node
        if is_record and id(node) not in branches:
            if not (absent := [n for n in node.get("required", ()) if n not in node["properties"]]):
                continue
            parts = tree.walk(node, tree.in_place_schemas)
            described = {name for part in parts for name in part.get("properties", ())}
            unknown += [name for name in absent if name not in described]
    if unknown:
        problem = f"has `required` naming {quote_names(unknown)}, which is not among its properties"
        yield LintIssue(LintCode.SCHEMA_REQUIRED_UNKNOWN, problem)
