"""A tool as a function that a model's API accepts, and the way back from its names."""

import re
from dataclasses import dataclass

from tidegate.catalog.naming import plain_name
from tidegate.catalog.schema import tree
from tidegate.catalog.schema.mending import type_names
from tidegate.config.servers import TOOL_NAME
from tidegate.host.values import for_model
from tidegate.wire.codec import Object

_LONGEST_NAME = 64
_RENAMED = re.compile(r"_[0-9a-f]{8}$")
# The catalog has flattened the alternatives already, and the gateway still checks the rest.
_NOT_AT_THE_ROOT = ("$schema", "enum", "const", "not")


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    schema: Object


def function_name(tool_name: str) -> str:
    return tool_name if TOOL_NAME.fullmatch(tool_name) else plain_name(tool_name, _LONGEST_NAME)


def function_of(tool: Object) -> Function:
    schema = tool["inputSchema"]
    schema = for_model({key: schema[key] for key in schema if key not in _NOT_AT_THE_ROOT})
    for node in tree.walk(schema):
        if "array" in type_names(node):
            node.setdefault("items", {})
    description = for_model(tool.get("description") or tool.get("title") or "")
    return Function(function_name(tool["name"]), description, schema)


def may_be_renamed(name: str) -> bool:
    """If not, a call can go as it is, with no look at the list."""
    return bool(_RENAMED.search(name))
