"""Parses YAML without converting its scalars, so that each keeps its spelling."""

import re
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from tidegate.config.document import ConfigError, Node, NodeKind

_STANDARD_TAG = "tag:yaml.org,2002:"
_SCALAR_KINDS: dict[str, NodeKind] = {"int": "number", "float": "number", "bool": "boolean", "null": "null"}
_KINDS: dict[str, NodeKind] = {"map": "mapping", "seq": "list", **_SCALAR_KINDS}
# Cut from the parser's messages, which quote what it found: an unquoted password can look like an alias or a tag.
_QUOTED_WORD = re.compile(r"(alias|handle) .*")


def parse(path: Path, text: str) -> Node:
    try:
        with warnings.catch_warnings(action="ignore"):
            root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(path, line, "the line holds a control character", "Remove it") from None
    except (AssertionError, ValueError, OverflowError):
        # The parser raises these for an unknown %YAML version, or an escape beyond Unicode.
        raise ConfigError(path, 1, "invalid YAML", "Check its directives and escapes") from None
    return _YamlNodeBuilder(path).node(None, root, root)


def _syntax_error(path: Path, text: str, error: MarkedYAMLError) -> ConfigError:
    problem = _QUOTED_WORD.sub(r"\1", error.problem or "")
    context = error.context or ""
    mark = error.problem_mark
    remedy = "Check the indentation, and quote any value that holds `: `, `${` or opens with a sign"
    if "'\\t'" in problem:
        problem, remedy = "found a tab", "Indent with spaces"
    elif "escape" in problem:
        remedy = "Put text that holds backslashes in single quotes"
    elif "single document" in context:
        problem, remedy = "found a second document", "Remove this `---`"
    elif "quoted scalar" in context or "simple key" in context:
        # The parser notices these only further down, so report where the construct began.
        mark, remedy = error.context_mark, "Close the quotes, and follow each key with `: `"
    elif "flow" in context:
        if error.context_mark and error.context_mark.line != mark.line:
            problem += f" on line {mark.line + 1}"
            mark = error.context_mark
        remedy = "Check the commas and brackets, and quote any value that holds `${`"
    line = min(mark.line, text.rstrip().count("\n")) + 1
    return ConfigError(path, line, f"invalid YAML: {problem}", remedy)


class _YamlNodeBuilder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Each mapping is read once, however many aliases lead to it.
        self._members = cache(self._read_members)

    def node(self, key: str | None, located_at: Any, value: Any) -> Node:
        line = located_at.start_mark.line + 1
        if not value.tag.startswith(_STANDARD_TAG):
            raise self._error(located_at, "YAML tags are not supported", "Quote a value that opens with !")
        if value.id == "mapping":
            return Node(self._path, line, key, "mapping", children=partial(self._members, value))
        if value.id == "sequence":
            return Node(self._path, line, key, "list", children=partial(self._items, key, value))
        kind = _KINDS.get(value.tag.removeprefix(_STANDARD_TAG), "string")
        if kind == "null" and value.value and (located_at is value or key == "cwd"):
            # As an argument or a folder, `~` means home, not null.
            kind = "string"
        return Node(self._path, line, key, kind, value.value)

    def _items(self, key: str | None, sequence: Any) -> list[Node]:
        return [self.node(key, item, item) for item in sequence.value]

    def _read_members(self, mapping: Any) -> list[Node]:
        own = []
        merged: dict[str, Node] = {}
        for key, value in mapping.value:
            if key.id != "scalar":
                raise self._error(key, "a key is not plain text", "Quote a value that opens with {")
            if key.tag == _STANDARD_TAG + "merge":
                merged = self._resolve_merge(key, value) | merged
            else:
                own.append(self.node(key.value, key, value))
        overridden = {node.name for node in own}
        return [node for node in merged.values() if node.name not in overridden] + own

    def _resolve_merge(self, key: Any, value: Any) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in value.value if value.id == "sequence" else [value]:
            try:
                merged = self.node("<<", key, source).mapping() | merged
            except RecursionError:
                raise self._error(key, "a mapping is merged into itself", "Remove `<<`") from None
        return merged

    def _error(self, located_at: Any, cause: str, remedy: str) -> ConfigError:
        return ConfigError(self._path, located_at.start_mark.line + 1, cause, remedy)
