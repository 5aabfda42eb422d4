"""A tool as a function that a model's API accepts, and the way back from its names."""

import re
from dataclasses import dataclass

from tidegate.api.values import to_model_json
from tidegate.catalog.public_names import safe_name
from tidegate.catalog.schema import tree
from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.config.tools import TOOL_NAME
from tidegate.core.wire.codec import Object

_MAX_NAME_LENGTH = 64
_HASH_SUFFIX = re.compile(r"_[0-9a-f]{8}$")
# The catalog has flattened the alternatives already, and the gateway still checks the rest.
_UNSUPPORTED_ROOT_KEYWORDS = ("$schema", "enum", "const", "not")


@dataclass(frozen=True)
class FunctionDefinition:
    name: str
    description: str
    schema: Object


def function_name(tool_name: str) -> str:
    return tool_name if TOOL_NAME.fullmatch(tool_name) else safe_name(tool_name, _MAX_NAME_LENGTH)


def tool_to_function(tool: Object) -> FunctionDefinition:
    schema = tool["inputSchema"]
    schema = to_model_json({key: schema[key] for key in schema if key not in _UNSUPPORTED_ROOT_KEYWORDS})
    for node in tree.walk(schema):
        if "array" in type_names(node):
            node.setdefault("items", {})
    description = to_model_json(tool.get("description") or tool.get("title") or "")
    return FunctionDefinition(function_name(tool["name"]), description, schema)


def may_be_renamed(name: str) -> bool:
    """If not, a call can go as it is, with no look at the list."""
    return bool(_HASH_SUFFIX.search(name))
