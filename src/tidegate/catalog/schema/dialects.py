"""Translation of the older drafts of JSON Schema into 2020-12."""

import re
from enum import IntEnum

from tidegate.catalog.schema.document import RepairCode, SchemaDocument, rename_keyword
from tidegate.catalog.schema.tree import ASSERTIONS
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object


class Dialect(IntEnum):
    DRAFT_4 = 4
    DRAFT_6 = 6
    DRAFT_7 = 7
    DRAFT_2019 = 2019
    DRAFT_2020 = 2020


_DIALECT_URI = re.compile(r"https?://json-schema\.org/(?:draft-0([467])|draft/(2019)-09|draft/(2020)-12)/schema#?")
_KEYWORDS_ADDED_IN = {
    Dialect.DRAFT_6: word_set("const contains propertyNames"),
    Dialect.DRAFT_7: word_set("if then else"),
    Dialect.DRAFT_2019: word_set(
        "dependentRequired dependentSchemas minContains maxContains unevaluatedItems unevaluatedProperties"
    ),
    Dialect.DRAFT_2020: word_set("prefixItems"),
}


def declared_dialect(schema: Object) -> Dialect | None:
    """Return the draft that `$schema` names, or None if it is absent or unknown."""
    uri = schema.get("$schema")
    match = _DIALECT_URI.fullmatch(uri) if isinstance(uri, str) else None
    return Dialect(int(match[match.lastindex or 0])) if match else None


def translate(document: SchemaDocument, node: Object, dialect: Dialect) -> None:
    """Rewrite a node of an older draft so that it keeps its meaning when it is read as 2020-12."""
    ignored = {word for draft, added in _KEYWORDS_ADDED_IN.items() if draft > dialect for word in added}
    if dialect <= Dialect.DRAFT_7 and "$ref" in node:
        ignored |= ASSERTIONS - {"$ref"}
    for keyword in [keyword for keyword in node if keyword in ignored]:
        del node[keyword]
        document.record_repair(node, RepairCode.IGNORED_KEYWORD, keyword)
    if dialect <= Dialect.DRAFT_7 and isinstance(node.get("dependencies"), dict):
        for name, dependency in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
            node.setdefault(keyword, {})[name] = dependency
        document.record_repair(node, RepairCode.DEPENDENCIES)


def upgrade_legacy_syntax(document: SchemaDocument, node: Object, rest_keyword: str) -> None:
    """Rewrite the old forms that 2020-12 forbids. They have only one meaning, whichever draft is declared."""
    if isinstance(node.get("items"), list):
        rename_keyword(node, "items", "prefixItems")
        if "additionalItems" in node:
            rename_keyword(node, "additionalItems", rest_keyword)
        document.record_repair(node, RepairCode.TUPLE_ITEMS)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool):
            if node.pop(flag) and bound in node:
                rename_keyword(node, bound, flag)
            document.record_repair(node, RepairCode.BOOLEAN_BOUND, flag)
