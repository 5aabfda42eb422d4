"""A tool's parameters at every depth, and what each can make a call do."""

from collections import deque
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.wording import Sense, base_of, verb_of_name, words_of
from tidegate.core.labels import Role
from tidegate.wire.codec import Object

MAX_WORK = 200_000
"""In subschemas, and tens of characters, looked at."""

_PARTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties", "then", "else")
_NOT_TEXT = {"boolean", "integer", "number", "null", "array"}
_OFF: tuple[Any, ...] = (None, False, "", [], {})


class TooLarge(Exception):
    """The definition is more than inference will read."""


@dataclass
class Parameter:
    """One property, with what its references, unions and items say of it."""

    name: str
    path: str
    is_required: bool
    """In every call, as all that hold it are required too."""
    words: list[str]
    about: list[str] = field(default_factory=list)
    """The words of its description."""
    types: set[str] = field(default_factory=set)
    format: str = ""
    choices: list[Any] = field(default_factory=list)
    default: Any = None
    has_parts: bool = False

    @property
    def is_text(self) -> bool:
        """Whether the caller can write what it likes in it."""
        is_typed_otherwise = self.types - {"array"} and self.types <= _NOT_TEXT
        return not (self.choices or self.has_parts or is_typed_otherwise)

    @property
    def is_always_given(self) -> bool:
        said = [
            self.about[at + 1 : at + 4] for at, w in enumerate(self.about) if w[:7] == "default"
        ]
        has_default = any("true" in words or self.is_text for words in said)
        return self.is_required or self.default not in _OFF or has_default

    @property
    def is_path(self) -> bool:
        return self.is_text and not known.PATHS.isdisjoint(self.words[-2:])


def parameters_of(schema: Object) -> list[Parameter]:
    """Each subschema's properties are listed once, however often it is referred to."""
    root = Parameter("", "", True, [])
    found, listed, work = [], set(), 0
    waiting = deque([(root, schema)])
    while waiting:
        parameter, own = waiting.popleft()
        found.append(parameter)
        for node in _parts_of(own, schema):
            work += _note(parameter, node)
            if work > MAX_WORK:
                raise TooLarge
            if id(node) in listed:
                continue
            listed.add(id(node))
            required = set(node.get("required", ()) if parameter.is_required else ())
            for name, part in node.get("properties", {}).items():
                path = f"{parameter.path}.{name}" if parameter.path else name
                work += len(path) // 10
                waiting.append((Parameter(name, path, name in required, words_of(name)), part))
    return found[1:]


def _parts_of(start: Any, root: Object) -> Iterator[Object]:
    waiting, seen = [start], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            waiting += [node[keyword] for keyword in _PARTS if keyword in node]
            if "$ref" in node:
                waiting.append(_target(node["$ref"], root))


def _target(reference: str, root: Any) -> Any:
    """Raises for a reference that is no pointer into the schema."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise LookupError(reference)
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        root = root[int(name) if isinstance(root, list) else name]
    return root


def _note(parameter: Parameter, node: Object) -> int:
    """Add what one subschema says. Returns the work that this took."""
    text = node.get("description", "")
    types = node.get("type", [])
    choices = [node["const"]] if "const" in node else node.get("enum", [])
    parameter.about += words_of(text.lower())
    parameter.types.update([types] if isinstance(types, str) else types)
    parameter.format = node.get("format", parameter.format)
    parameter.choices += choices
    parameter.has_parts |= bool(node.get("properties"))
    if parameter.default is None:
        parameter.default = node.get("default")
    listed = sum(len(node[key]) for key in _PARTS if isinstance(node.get(key), list))
    return 1 + listed + (len(text) + len(str(choices)) + len(node.get("$ref", ""))) // 10


def role_in_a_read(parameter: Parameter, name: Set[str], said: Set[str]) -> Role:
    """The words of the tool's `name`, and all that is `said` of it, tell what a `query` is."""
    last, about = "".join(parameter.words[-1:]), set(parameter.about)
    if _is_script(parameter, name, said):
        return Role.SCRIPT
    if _is_output(parameter, name) or _is_switch(parameter):
        return Role.ACTS
    if _is_operation(parameter, is_filter=not known.RETRIEVING.isdisjoint(name)):
        return Role.OPERATION
    if parameter.name.lower() in known.COPIES:
        return Role.COPY
    if not parameter.is_text:
        return Role.PLAIN
    if last in known.HOSTS or parameter.format in ("uri", "url", "hostname"):
        return Role.DESTINATION
    if last in known.LIKELY_HOSTS:
        return Role.LIKELY_HOST
    if last in known.MAYBE_HOSTS or {*parameter.words, *about} & known.ABOUT_HOSTS:
        return Role.MAYBE_HOST
    return Role.MAYBE_SCRIPT if last in known.QUERIES and "search" not in name else Role.PLAIN


def role_in_a_send(parameter: Parameter, *, shares: bool) -> Role:
    """An argument that is not understood might add a recipient or attach a file, so it acts."""
    words = [word for word in parameter.words if word not in ("id", "ids", "name", "list")]
    last, first = "".join((words or parameter.words)[-1:]), "".join(words[:1])
    if parameter.has_parts and "attachments" not in words:
        return Role.PLAIN
    if first in ("from", "sender") or words[-2:] == ["reply", "to"]:
        return Role.PLAIN
    if known.COPIES.intersection(words):
        return Role.COPY
    is_attached = last == "url" and first not in known.RECIPIENTS
    if (last in known.RECIPIENTS or first == "to") and "boolean" not in parameter.types:
        return Role.ACTS if is_attached else Role.DESTINATION
    is_shared = shares and (parameter.is_path or parameter.words[-1:] == ["id"])
    is_understood = last in known.OF_A_MESSAGE or words[-2:] in (["mime", "type"], ["is", "html"])
    return Role.PLAIN if is_understood or is_shared else Role.ACTS


def reading_choices(parameter: Parameter, *, tool_reads: bool) -> frozenset[str]:
    """The operations that only read. In a tool that reads, those are all that do not write."""
    if not parameter.choices:
        return known.RETRIEVING | {"GET"} if tool_reads else frozenset()
    return frozenset(
        choice
        for choice in parameter.choices
        if isinstance(choice, str)
        and (_retrieves(words_of(choice)) or (tool_reads and not _writes(choice, parameter)))
    )


def _retrieves(words: list[str]) -> bool:
    """`get_comment` does, but `list_update` may well update a list."""
    verb = verb_of_name(words).word
    return verb in known.RETRIEVING and (verb == "get" or words[-1] not in known.WRITING_OR_NOUN)


def _writes(choice: Any, parameter: Parameter) -> bool:
    sense = verb_of_name(words_of(str(choice))).sense
    is_verb_expected = parameter.words[-1] in known.OPERATIONS | {"method"}
    return sense is Sense.WRITES or (sense is Sense.MAY_WRITE and is_verb_expected)


def _is_operation(parameter: Parameter, *, is_filter: bool) -> bool:
    """In a tool that is named for a lookup, `type` or a free `action` says what to look for."""
    last = "".join(parameter.words[-1:])
    is_named_so = last in known.OPERATIONS or parameter.name in known.MODES or last == "method"
    if not is_named_so or "multiply" in parameter.choices or (is_filter and last == "type"):
        return False
    if parameter.choices:
        return any(_writes(choice, parameter) for choice in parameter.choices)
    if last == "method":
        return parameter.is_text and not {"http", "post", "rpc", "call"}.isdisjoint(parameter.about)
    return parameter.is_text and last in known.OPERATIONS and not is_filter


def _is_script(parameter: Parameter, name: Set[str], said: Set[str]) -> bool:
    last, about = "".join(parameter.words[-1:]), set(parameter.about)
    if last == "pipeline" and "array" in parameter.types:  # A database's stages can write.
        return True
    if not parameter.is_text:
        return False
    if last in known.SCRIPTS or "sql" in parameter.words:
        return True
    if last not in known.QUERIES:
        return False
    is_run = bool(known.RUNNING & name or known.RUNNING & about)
    if last in ("code", "function", "input"):
        return is_run
    if last == "expression":
        return not known.INTERPRETERS.isdisjoint({*said, *about})
    if known.QUERY_LANGUAGES.intersection(parameter.about[:4]):
        return True
    if "object" in parameter.types:  # A filter.
        return False
    if name & {"search", "find"} or known.READING_LANGUAGES & {*about, *said}:
        return False
    is_of_a_database = known.DATABASES & {*said, *about} and "query" in said
    is_any_query = "run" in name or (is_run and "query" in name)
    return bool(known.QUERY_LANGUAGES & {*said, *about} or is_of_a_database or is_any_query)


def _is_output(parameter: Parameter, name: Set[str]) -> bool:
    """An optional `filePath` may say only in its description that it is written to."""
    words, about = parameter.words, parameter.about
    if not parameter.is_text or not words or words[-1] in ("id", "format", "type"):
        return False
    is_file = parameter.is_path or not known.PATHS.isdisjoint(about)
    if known.OUTPUTS.intersection(words) or words[0] == "dump":
        return is_file or words[-1] in ("to", "as")
    stores = any(
        base_of(word) in known.STORING or (word in known.STORED and before == "be")
        for before, word in pairwise(["", *about])
    )
    return (stores and is_file) or (parameter.is_path and "screenshot" in name)


def _is_switch(parameter: Parameter) -> bool:
    words = [word for word in parameter.words if word not in ("auto", "should", "do", "force")]
    is_flag = "boolean" in parameter.types or not parameter.types
    is_harmless = "cache" in words or "history" in words
    return is_flag and "".join(words[:1]) in known.SWITCHES and not is_harmless
