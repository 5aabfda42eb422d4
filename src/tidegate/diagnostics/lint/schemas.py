"""Lints for schemas that real clients refuse. Most come from the catalog's repairs, each of which implies a problem."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from tidegate.catalog.header_params import InvalidHeaderParam, header_params_of
from tidegate.catalog.schema import dialects, references, tree, variants
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.document import Repair, RepairCode, SchemaDocument, UnusableSchema
from tidegate.catalog.schema.surrogates import has_lone_surrogate, replace_lone_surrogates
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names

# The lint and the problem, with `{}` for the repair's subject.
_ISSUES: dict[RepairCode, tuple[LintCode, str] | None] = {
    RepairCode.ADDED_ITEMS: (LintCode.SCHEMA_ARRAY_ITEMS, "has an array without `items`"),
    RepairCode.ADDED_PROPERTIES: (LintCode.SCHEMA_NO_PROPERTIES, "has no `properties`"),
    RepairCode.ROOT_TYPE: (LintCode.SCHEMA_ROOT_TYPE, "does not have the root `type` object"),
    RepairCode.FLATTENED_ROOT: (LintCode.SCHEMA_ROOT_COMBINATOR, "has `{}` at its root"),
    RepairCode.BOOLEAN_SCHEMA: (LintCode.SCHEMA_BOOLEAN, "gives `{}` a boolean schema"),
    RepairCode.ROOT_REF: (LintCode.SCHEMA_REF, "has `$ref` at its root"),
    RepairCode.INLINED_REF: (LintCode.SCHEMA_REF, "uses `$ref`"),
    RepairCode.DYNAMIC_REF: (LintCode.SCHEMA_REF, "uses `$ref`"),
    RepairCode.UNRESOLVABLE_REF: (LintCode.SCHEMA_BROKEN_REF, "has an unresolvable `{}`"),
    RepairCode.ENDLESS_REF: (LintCode.SCHEMA_BROKEN_REF, "has an endless `{}`"),
    RepairCode.LONG_REF_CHAIN: (LintCode.SCHEMA_BROKEN_REF, "has a too long chain of `{}`"),
    RepairCode.RESPELT_PATTERN: (LintCode.SCHEMA_PATTERN, "has an unportable `{}`"),
    RepairCode.UNPORTABLE_PATTERN: (LintCode.SCHEMA_PATTERN, "has an unportable `{}`"),
    RepairCode.UNPORTABLE_PATTERNS: (LintCode.SCHEMA_PATTERN, "has an unportable `{}`"),
    RepairCode.OLD_DIALECT: (LintCode.SCHEMA_DIALECT, "declares {}"),
    RepairCode.UNKNOWN_DIALECT: (LintCode.SCHEMA_DIALECT, "declares {}"),
    RepairCode.REMOVED_NULLABLE: (LintCode.SCHEMA_DIALECT, "uses OpenAPI's `nullable`"),
    RepairCode.TRANSLATED_NULLABLE: (LintCode.SCHEMA_DIALECT, "uses OpenAPI's `nullable`"),
    RepairCode.REMOVED_KEYWORD: (LintCode.SCHEMA_DIALECT, "has `{}`, which some validators misread"),
    RepairCode.NULL_VALUE: (LintCode.SCHEMA_INVALID, "has a null `{}`"),
    RepairCode.INVALID_VALUE: (LintCode.SCHEMA_INVALID, "has an invalid `{}`"),
    RepairCode.CORRECTED_VALUE: (LintCode.SCHEMA_INVALID, "has an invalid `{}`"),
    RepairCode.REQUIRED_FLAG: (LintCode.SCHEMA_INVALID, "has `required: true` on a property"),
    RepairCode.SCHEMA_AS_PROPERTIES: (LintCode.SCHEMA_INVALID, "has a whole schema in place of `properties`"),
    RepairCode.TUPLE_ITEMS: (LintCode.SCHEMA_INVALID, "has a list of items, an older draft's spelling"),
    RepairCode.BOOLEAN_BOUND: (LintCode.SCHEMA_INVALID, "has a boolean {}, an older draft's spelling"),
    # These only follow from another repair, which is reported.
    RepairCode.REWRITTEN_REF: None,
    RepairCode.IGNORED_KEYWORD: None,
    RepairCode.DEPENDENCIES: None,
    RepairCode.DEPENDENT_KEYWORD: None,
    RepairCode.LOOSENED_ONE_OF: None,
}
# Repairing these keywords says nothing against the schema, or nothing that another lint does not.
_UNREPORTED_SUBJECTS = {
    RepairCode.REMOVED_KEYWORD: {"$schema", *tree.IDENTIFIERS, *variants.AJV_KEYWORDS},
    RepairCode.INVALID_VALUE: {"$vocabulary", "$dynamicRef", "$recursiveRef"},
    RepairCode.FLATTENED_ROOT: {"unevaluatedProperties"},
}


def check_input_schema(raw: Any) -> tuple[Object, list[LintIssue]]:
    """Return the repaired schema, which is safe to read and is empty if unusable, and the problems of the original."""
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


def _issues_from_repairs(field: str, repairs: list[Repair], schema: Object) -> Iterator[LintIssue]:
    is_older = dialects.declared_dialect(schema) not in (None, Dialect.DRAFT_2020)
    locations: dict[LintIssue, list[str]] = defaultdict(list)
    for repair in repairs:
        issue = _ISSUES.get(repair.code, (LintCode.SCHEMA_INVALID, f"needs a repair: {repair.code.value}"))
        if not issue or repair.subject in _UNREPORTED_SUBJECTS.get(repair.code, ()):
            continue
        code, problem = issue
        match repair.code:
            case RepairCode.FLATTENED_ROOT if repair.subject == "$ref":
                code = LintCode.SCHEMA_REF
            case RepairCode.TUPLE_ITEMS | RepairCode.BOOLEAN_BOUND if is_older:
                code = LintCode.SCHEMA_DIALECT
            case RepairCode.UNPORTABLE_PATTERN if field == "inputSchema":
                # An input schema loses a pattern only if no spelling of it suits JavaScript.
                code, problem = LintCode.SCHEMA_INVALID, "has a `{}` that JavaScript refuses"
        locations[LintIssue(code, problem.format(repair.subject))] += filter(None, [repair.location])
    for (code, problem), where in locations.items():
        yield LintIssue(code, f"{problem} at {quote_names(where)}" if where else problem)


def _check_unrepairable(schema: Object) -> Iterator[LintIssue]:
    """Find the problems that the repairs leave in place: recursion, and required names that are not declared."""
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
            absent = [name for name in node.get("required", ()) if name not in node["properties"]]
            parts = tree.walk(node, tree.in_place_schemas) if absent else ()
            described = {name for part in parts for name in part.get("properties", ())}
            unknown += [name for name in absent if name not in described]
    if unknown:
        problem = f"has `required` naming {quote_names(unknown)}, which is not among its properties"
        yield LintIssue(LintCode.SCHEMA_REQUIRED_UNKNOWN, problem)
