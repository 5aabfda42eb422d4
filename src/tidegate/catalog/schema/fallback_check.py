"""The check that stands in for a schema that would cost too much to compile or to apply."""

from itertools import islice
from typing import Any

from tidegate.catalog.schema import dialects
from tidegate.catalog.schema.dialects import Dialect
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.wire.codec import Object

MAX_FALLBACK_PROPERTIES = 500

_MAX_NAME_LENGTH = 200
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")


def fallback_schema(schema: Object) -> Object:
    """What is cheap in any schema, for any arguments: which are required, their types and bounds.

    The schema may be as the server wrote it, so only what needs no repair is kept.
    """
    properties, required = schema.get("properties"), schema.get("required")
    if "$ref" in schema:  # An older draft ignores whatever stands beside a reference.
        return {}
    members = islice(properties.items(), MAX_FALLBACK_PROPERTIES) if isinstance(properties, dict) else ()
    names = required[:MAX_FALLBACK_PROPERTIES] if isinstance(required, list) else []
    names = [name for name in filter(_is_short, names) if not _has_default(properties, name)]
    is_old_draft = (dialects.declared_dialect(schema) or Dialect.DRAFT_2020) <= Dialect.DRAFT_7
    fallback: Object = replace_lone_surrogates(
        {
            "properties": {
                name: _type_and_bounds(member)
                for name, member in members
                if _is_short(name)
                and isinstance(member, dict)
                and "nullable" not in member
                and not (is_old_draft and "$ref" in member)
            },
            "required": list(dict.fromkeys(names)),
        }
    )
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
