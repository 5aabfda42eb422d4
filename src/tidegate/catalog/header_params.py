"""The `x-mcp-header` annotations, which ask for an argument to be repeated in an HTTP header."""

from typing import Any

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.tree import HEADER_ANNOTATION
from tidegate.config.addresses import HEADER_NAME
from tidegate.core.wire.codec import Object
from tidegate.core.wire.routing import PARAMETER_PREFIX, Mirrors

_TYPES = ("string", "integer", "boolean")


class InvalidHeaderParam(ValueError):
    """An `x-mcp-header` annotation breaks the specification's rules. The message says how."""


def header_params_of(schema: Any) -> Mirrors:
    """Return the path of each annotated argument, by its header's name. Raises `InvalidHeaderParam`."""
    mirrors: dict[str, tuple[str, ...]] = {}
    for path, node in _annotated_nodes(schema):
        name = node[HEADER_ANNOTATION]
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise InvalidHeaderParam(f"an {HEADER_ANNOTATION} is not a header name")
        if not path:
            raise InvalidHeaderParam(f"the {HEADER_ANNOTATION} `{name}` is not on a plain property")
        if node.get("type") not in _TYPES:
            raise InvalidHeaderParam(f"the {HEADER_ANNOTATION} `{name}` is not on a string, integer or boolean")
        if mirrors.setdefault(PARAMETER_PREFIX + name.lower(), path) != path:
            raise InvalidHeaderParam(f"the {HEADER_ANNOTATION} `{name}` is used twice")
    return mirrors


def keep_header_annotations(mirrors: Mirrors, schema: Object) -> Object:
    """Return the schema with only the annotations in `mirrors`. Any other would make a client drop the tool."""
    if all(path in mirrors.values() for path, _ in _annotated_nodes(schema)):
        return schema
    copy: Object = tree.plain_copy(schema)
    for path, node in _annotated_nodes(copy):
        if path not in mirrors.values():
            del node[HEADER_ANNOTATION]
    return copy


def _annotated_nodes(schema: Any) -> list[tuple[tuple[str, ...], Object]]:
    """Return each annotated subschema with its argument's path, which is empty unless only `properties` lead there."""
    if not isinstance(schema, dict):
        return []
    nodes = [node for node in tree.walk(schema) if HEADER_ANNOTATION in node]
    node_paths = tree.paths_by_id(schema) if nodes else {}
    return [(_argument_path(node_paths[id(node)]), node) for node in nodes]


def _argument_path(schema_path: tree.SchemaPath) -> tuple[str, ...]:
    return tuple(map(str, schema_path[1::2])) if set(schema_path[::2]) == {"properties"} else ()
