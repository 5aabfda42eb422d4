"""A parsed config file as a tree of nodes that know their lines, whatever the format, and the errors that cite them."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from tidegate.core.errors import UserError
from tidegate.core.text import printable, shorten

NodeKind = Literal["mapping", "list", "string", "number", "boolean", "null"]


class ConfigError(UserError):
    """An error worded `FILE:LINE: cause. Remedy.` It must never repeat a value that could be a secret."""

    def __init__(self, path: Path, line: int | None, cause: str, remedy: str) -> None:
        place = path if line is None else f"{path}:{line}"
        super().__init__(printable(f"{place}: {cause}. {remedy}."))
        self.line = line
        self.place, self.cause, self.remedy = map(printable, (str(place), cause, remedy))


class MissingValue(ConfigError):
    """The config may be right, but a variable or a file that it refers to is missing."""


def unreadable_file_error(path: Path, error: OSError, remedy: str = "Check its path and permissions") -> ConfigError:
    return ConfigError(path, None, f"cannot read the file: {error.strerror}", remedy)


class SkipNote(str):
    """A note that servers were skipped on purpose. It is shown as information, not as a warning."""


@dataclass(frozen=True)
class Node:
    """One value of a parsed file. Its accessors raise `ConfigError` if it is of the wrong kind."""

    path: Path
    line: int
    key: str | None
    """The key that the value is under. A list's items share the list's key, and the root has none."""
    kind: NodeKind
    raw_text: str = field(default="", repr=False)
    """A scalar as it was written, so that `1.10` and `007` keep their spelling."""
    children: Callable[[], Iterable["Node"]] = field(default=tuple, repr=False)
    """Builds the children on demand, since most of an editor's settings file is never read."""
    span: tuple[int, int, int] = (0, 0, 0)
    """The offsets of its key, of its value and of its end. Only the JSON parser sets them."""

    @property
    def name(self) -> str:
        return self.key or ""

    @property
    def label(self) -> str:
        """How a message refers to this node."""
        return "the file" if self.key is None else f"`{shorten(self.key, 80)}`"

    def error(self, cause: str, remedy: str) -> ConfigError:
        return ConfigError(self.path, self.line, cause, remedy)

    def missing_error(self, cause: str, remedy: str) -> MissingValue:
        return MissingValue(self.path, self.line, cause, remedy)

    def note(self, message: str) -> str:
        return printable(f"{self.path}:{self.line}: {message}.")

    def skipped(self, what: str) -> SkipNote:
        return SkipNote(self.note(f"skipped {what}"))

    def scalar(self) -> str:
        if self.kind == "null":
            raise self.error(f"{self.label} lacks a value", 'Give one, or "" for empty text')
        if self.kind in ("mapping", "list"):
            cause = f"{self.label} has a {self.kind} where a single value belongs"
            raise self.error(cause, "Give one value, in quotes if it holds a colon or brackets")
        return self.raw_text

    def to_python(self) -> Any:
        """Convert the node to dicts, lists, flags and text. A number becomes text, as it was spelled."""
        if self.kind == "mapping":
            return {member.name: member.to_python() for member in self.children()}
        if self.kind == "list":
            return [item.to_python() for item in self.children()]
        if self.kind == "boolean":
            return self.raw_text.lower() == "true"
        return None if self.kind == "null" else self.raw_text

    def to_json(self) -> Any:
        """Convert the node like `to_python`, but with numbers as numbers, so that it can be written elsewhere."""
        if self.kind == "mapping":
            return {member.name: member.to_json() for member in self.children()}
        if self.kind == "list":
            return [item.to_json() for item in self.children()]
        for number in (int, float) if self.kind == "number" else ():
            with suppress(ValueError):
                return number(self.raw_text)
        return self.to_python()

    def items(self) -> list["Node"]:
        if self.kind != "list":
            raise self.error(f"{self.label} is not a list", 'Write it as ["first", "second"]')
        return list(self.children())

    def one_or_more(self) -> list["Node"]:
        """Return a list's items, or a single value as a list of one."""
        return self.items() if self.kind == "list" else [self]

    def members(self) -> list["Node"]:
        """Return a mapping's values in order, including those of a repeated key. Null is an empty mapping."""
        if self.kind not in ("mapping", "null"):
            cause = f"{self.label} holds a {self.kind} where a mapping belongs"
            raise self.error(cause, "Write it as names, each with its value")
        return list(self.children())

    def mapping(self) -> dict[str, "Node"]:
        """Return a mapping's values by key. A repeated key is an error."""
        return by_name(self.members())

    def get(self, *keys: str) -> "Node | None":
        """Return the value of the first of these keys that has one. Null counts as absent."""
        found = by_name(member for member in self.members() if member.name in keys)
        return next((found[key] for key in keys if key in found and found[key].kind != "null"), None)

    def find(self, key: str) -> "Node | None":
        """Return the value under a key even if it is null, for a key whose empty form means something."""
        return by_name(member for member in self.members() if member.name == key).get(key)

    def section(self, key: str) -> "Node":
        """Return the value under a key, or an empty node on this node's line if the key is absent."""
        return self.get(key) or Node(self.path, self.line, key, "null")

    def get_list(self, *keys: str) -> list["Node"]:
        """Return the items of the list under the first of these keys, or none if all are absent."""
        found = self.get(*keys)
        return found.items() if found else []

    def allow_only(self, known: Collection[str]) -> None:
        for member in self.mapping().values():
            if member.name not in known:
                raise _unknown_key_error(member, known)

    def require_extra(self, extra: str, module: str) -> None:
        """Raise unless the optional extra that provides `module` is installed."""
        if find_spec(module) is None:
            raise self.error(f"{self.label} needs an extra", f"Install tidegate[{extra}]")


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    """Index nodes by key. A repeated key is an error."""
    found: dict[str, Node] = {}
    for node in nodes:
        if first := found.get(node.name):
            cause = f"duplicate key {node.label}, first given on line {first.line}"
            raise node.error(cause, "Rename or remove one of the two")
        found[node.name] = node
    return found


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """Word a remedy that suggests the nearest known word, if one is near enough for a typo."""
    nearest = get_close_matches(word, known, n=1)
    return f"Did you mean `{nearest[0]}`? Correct it" if nearest else None


def _unknown_key_error(node: Node, known: Collection[str]) -> ConfigError:
    # With no space after its colon, YAML takes `key:value` for one key. The value may be a secret, so it is cut off.
    word, *rest = re.split("[:= ]", node.name, maxsplit=1)
    cause = f"unknown key `{shorten(word, 40)}{'…' if rest else ''}`"
    if word in known:
        return node.error(cause, f"Write `{word}: VALUE`, with a space after the colon")
    if nearest := get_close_matches(word.lower(), known, n=1):
        return node.error(cause, f"Did you mean `{nearest[0]}`? Correct or remove it")
    return node.error(cause, f"Use one of {', '.join(known)}")
