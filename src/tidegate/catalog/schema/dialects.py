"""What the older drafts of JSON Schema mean, said in 2020-12."""

import re
from enum import IntEnum

from tidegate.catalog.schema.document import Document, rename
from tidegate.catalog.schema.tree import ASSERTIONS, words
from tidegate.wire.codec import Object


class Dialect(IntEnum):
    DRAFT_4 = 4
    DRAFT_6 = 6
    DRAFT_7 = 7
    DRAFT_2019 = 2019
    DRAFT_2020 = 2020


_LABEL = re.compile(
    r"https?://json-schema\.org/(?:draft-0([467])|draft/(2019)-09|draft/(2020)-12)/schema#?"
)
_INTRODUCED = {
    Dialect.DRAFT_6: words("const contains propertyNames"),
    Dialect.DRAFT_7: words("if then else"),
    Dialect.DRAFT_2019: words(
        "dependentRequired dependentSchemas minContains maxContains "
        "unevaluatedItems unevaluatedProperties"
    ),
    Dialect.DRAFT_2020: words("prefixItems"),
}


def declared(schema: Object) -> Dialect | None:
    label = schema.get("$schema")
    match = _LABEL.fullmatch(label) if isinstance(label, str) else None
    return Dialect(int(match[match.lastindex or 0])) if match else None


def translate(document: Document, node: Object, dialect: Dialect) -> None:
    """Keep a node's meaning once its document is read as 2020-12."""
    ignored = {word for draft, added in _INTRODUCED.items() if draft > dialect for word in added}
    if dialect <= Dialect.DRAFT_7 and "$ref" in node:
        ignored |= ASSERTIONS - {"$ref"}
    for keyword in [keyword for keyword in node if keyword in ignored]:
        del node[keyword]
        document.note(node, f"removed {keyword}, which the declared draft ignores")
    if dialect <= Dialect.DRAFT_7 and isinstance(node.get("dependencies"), dict):
        for name, need in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
            node.setdefault(keyword, {})[name] = need
        document.note(node, "translated dependencies")


def update_spelling(document: Document, node: Object, rest_keyword: str) -> None:
    """Rewrite the old forms that 2020-12 forbids. They have one meaning under any label."""
    if isinstance(node.get("items"), list):
        rename(node, "items", "prefixItems")
        if "additionalItems" in node:
            rename(node, "additionalItems", rest_keyword)
        document.note(node, "made prefixItems of a list of items")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool):
            if node.pop(flag) and bound in node:
                rename(node, bound, flag)
            document.note(node, f"translated a boolean {flag}")
