"""The parameters of a tool at every depth, flattened out of its input schema."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.verbs import words_of
from tidegate.core.wire.codec import Object

MAX_WORK = 200_000
"""The limit on reading one schema. Each subschema counts as one, and so does every ten characters of text."""

_SUBSCHEMA_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties", "then", "else")
_NON_TEXT_TYPES = {"boolean", "integer", "number", "null", "array"}
_FALSE_URL_MENTION = re.compile("url.(?:encoded|safe|slug)")
_TRUE_BY_DEFAULT = re.compile(r"default\w? (?:\w+ ){0,2}true")
_SAVED_IF_OMITTED = re.compile(
    r"(?:omitted|not (?:specified|provided|given|set)) (?:(?!not )\S+ ){0,6}(?:save[ds]|written) "
)
_EMPTY_DEFAULTS: tuple[Any, ...] = (None, False, "", [], {})


class DefinitionTooLarge(Exception):
    """The definition is larger than inference will read."""


@dataclass
class ToolParameter:
    """One property, merged with what its references, unions and array items say about it."""

    name: str
    path: str
    is_required: bool
    """Whether every call has it, which needs all the objects that hold it to be required too."""
    words: list[str]
    description_words: list[str] = field(default_factory=list)
    types: set[str] = field(default_factory=set)
    format: str = ""
    choices: list[Any] = field(default_factory=list)
    default: Any = None
    has_properties: bool = False

    @property
    def last_word(self) -> str:
        """The word that says what the parameter is: `query`, for both `sql_query` and `queryString`."""
        words = [word for word in self.words if word not in ("string", "str", "line")]
        return "".join(words[-1:])

    @property
    def is_free_text(self) -> bool:
        """Whether the caller can put any text in it."""
        is_typed_otherwise = self.types - {"array"} and self.types <= _NON_TEXT_TYPES
        return not (self.choices or self.has_properties or is_typed_otherwise)

    @property
    def always_applies(self) -> bool:
        """Whether it takes effect even in a call that leaves it out."""
        if self.is_required or self.default not in _EMPTY_DEFAULTS:
            return True
        description = " ".join(self.description_words)
        if self.is_free_text:
            return bool("default" in description or _SAVED_IF_OMITTED.search(description))
        return bool(_TRUE_BY_DEFAULT.search(description))

    @property
    def is_path(self) -> bool:
        return self.is_free_text and not known.PATHS.isdisjoint(self.words[-2:])


def parameters_of(schema: Object) -> list[ToolParameter]:
    """Return all the parameters, outermost first. Raises `DefinitionTooLarge`.

    A subschema's properties are listed once, however often it is referred to.
    """
    root = ToolParameter("", "", True, [])
    found, listed, work = [], set(), 0
    pending = deque([(root, schema)])
    while pending:
        parameter, subschema = pending.popleft()
        found.append(parameter)
        for node in _walk_subschemas(subschema, schema):
            work += _merge_subschema(parameter, node)
            if work > MAX_WORK:
                raise DefinitionTooLarge
            if id(node) in listed:
                continue
            listed.add(id(node))
            required = set(node.get("required", ()) if parameter.is_required else ())
            for name, part in node.get("properties", {}).items():
                path = f"{parameter.path}.{name}" if parameter.path else name
                work += len(path) // 10
                pending.append((ToolParameter(name, path, name in required, words_of(name)), part))
    return found[1:]


def _walk_subschemas(start: Any, root: Object) -> Iterator[Object]:
    pending, seen = [start], set()
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += [node[keyword] for keyword in _SUBSCHEMA_KEYWORDS if keyword in node]
            if "$ref" in node:
                pending.append(_resolve_ref(node["$ref"], root))


def _resolve_ref(reference: str, root: Any) -> Any:
    """Return a reference's target. Raises if the reference is not a pointer into this schema."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise LookupError(reference)
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        root = root[int(name) if isinstance(root, list) else name]
    return root


def _merge_subschema(parameter: ToolParameter, node: Object) -> int:
    """Add what one subschema says to the parameter, and return the work that this took."""
    text = node.get("description", "")
    types = node.get("type", [])
    choices = [node["const"]] if "const" in node else node.get("enum", [])
    parameter.description_words += words_of(_FALSE_URL_MENTION.sub("", text.lower()))
    parameter.types.update([types] if isinstance(types, str) else types)
    parameter.format = node.get("format", parameter.format)
    parameter.choices += choices
    parameter.has_properties |= bool(node.get("properties"))
    if parameter.default is None:
        parameter.default = node.get("default")
    listed = sum(len(node[key]) for key in _SUBSCHEMA_KEYWORDS if isinstance(node.get(key), list))
    return 1 + listed + (len(text) + len(str(choices)) + len(node.get("$ref", ""))) // 10
