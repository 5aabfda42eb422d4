"""A parsed file as a tree whose every value knows its line, whatever the file's format."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from tidegate.core.errors import UserError
from tidegate.core.text import printable, shorten

NodeKind = Literal["mapping", "list", "string", "number", "boolean", "null"]


class ConfigError(UserError):
    """Reads `FILE:LINE: cause. Remedy.`, and never repeats a value that could be a secret."""

    def __init__(self, path: Path, line: int | None, cause: str, remedy: str) -> None:
        place = path if line is None else f"{path}:{line}"
        super().__init__(printable(f"{place}: {cause}. {remedy}."))
        self.line = line
        self.place, self.cause, self.remedy = map(printable, (str(place), cause, remedy))


class MissingValue(ConfigError):
    """The file may be right, but a variable or another file that it needs is not there."""


def unreadable_file_error(path: Path, error: OSError, remedy: str = "Check its path and permissions") -> ConfigError:
    return ConfigError(path, None, f"cannot read the file: {error.strerror}", remedy)


class SkipNote(str):
    """A note that servers were left out on purpose, which calls for no warning."""


@dataclass(frozen=True)
class Node:
    path: Path
    line: int
    key: str | None
    """What the value is filed under. A list's items share its key; the root has none."""
    kind: NodeKind
    raw_text: str = field(default="", repr=False)
    """A scalar as it was written, so that `1.10` and `007` stay themselves."""
    children: Callable[[], Iterable["Node"]] = field(default=tuple, repr=False)
    """Made on demand: most of an editor's settings file is never looked at."""
    span: tuple[int, int, int] = (0, 0, 0)
    """In JSON, the offsets of its key, of its value, and of its end."""

    @property
    def name(self) -> str:
        return self.key or ""

    @property
    def label(self) -> str:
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
            raise self.error(
                f"{self.label} has a {self.kind} where a single value belongs",
                "Give one value, in quotes if it holds a colon or brackets",
            )
        return self.raw_text

    def to_python(self) -> Any:
        """As dicts, lists and text. A number stays as it was spelled."""
        if self.kind == "mapping":
            return {member.name: member.to_python() for member in self.children()}
        if self.kind == "list":
            return [item.to_python() for item in self.children()]
        if self.kind == "boolean":
            return self.raw_text.lower() == "true"
        return None if self.kind == "null" else self.raw_text

    def items(self) -> list["Node"]:
        if self.kind != "list":
            raise self.error(f"{self.label} is not a list", 'Write it as ["first", "second"]')
        return list(self.children())

    def one_or_more(self) -> list["Node"]:
        return self.items() if self.kind == "list" else [self]

    def members(self) -> list["Node"]:
        """A mapping's values in order, those of a repeated key included."""
        if self.kind not in ("mapping", "null"):
            raise self.error(
                f"{self.label} holds a {self.kind} where a mapping belongs", "Write it as names, each with its value"
            )
        return list(self.children())

    def mapping(self) -> dict[str, "Node"]:
        return by_name(self.members())

    def get(self, *keys: str) -> "Node | None":
        """The value of the first of these keys that has one. Null counts as absent."""
        found = by_name(member for member in self.members() if member.name in keys)
        return next((found[key] for key in keys if key in found and found[key].kind != "null"), None)

    def find(self, key: str) -> "Node | None":
        """Return the value under a key even if it is null, for a key whose empty form means something."""
        return by_name(member for member in self.members() if member.name == key).get(key)

    def section(self, key: str) -> "Node":
        """The mapping under a key, which is empty if the key is absent."""
        return self.get(key) or Node(self.path, self.line, key, "null")

    def get_list(self, *keys: str) -> list["Node"]:
        """The list under a key, which is empty if the key is absent."""
        found = self.get(*keys)
        return found.items() if found else []

    def allow_only(self, known: Collection[str]) -> None:
        for member in self.mapping().values():
            if member.name not in known:
                raise _unknown_key_error(member, known)

    def require_extra(self, extra: str, module: str) -> None:
        if find_spec(module) is None:
            raise self.error(f"{self.label} needs an extra", f"Install tidegate[{extra}]")


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in nodes:
        if first := found.get(node.name):
            raise node.error(
                f"duplicate key {node.label}, first given on line {first.line}", "Rename or remove one of the two"
            )
        found[node.name] = node
    return found


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """The remedy for what may be a slip of the keyboard."""
    nearest = get_close_matches(word, known, n=1)
    return f"Did you mean `{nearest[0]}`? Correct it" if nearest else None


def _unknown_key_error(node: Node, known: Collection[str]) -> ConfigError:
    # With no space after its colon, YAML takes `key:value` for one key, secret and all.
    word, *rest = re.split("[:= ]", node.name, maxsplit=1)
    cause = f"unknown key `{shorten(word, 40)}{'…' if rest else ''}`"
    if word in known:
        return node.error(cause, f"Write `{word}: VALUE`, with a space after the colon")
    if nearest := get_close_matches(word.lower(), known, n=1):
        return node.error(cause, f"Did you mean `{nearest[0]}`? Correct or remove it")
    return node.error(cause, f"Use one of {', '.join(known)}")
