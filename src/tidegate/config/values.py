"""The types of value that keys share, each with its reader and its JSON Schema. `units.py` has the numeric ones."""

import re
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import SplitResult, urlsplit

from tidegate.config.document import Node, did_you_mean
from tidegate.config.schema import SCALAR, any_case, matching, one_or_more, one_word_of
from tidegate.config.variables import FLAGS, Variables
from tidegate.core.hosts import is_loopback
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
EnumT = TypeVar("EnumT", bound=StrEnum)

HTTP_URL = matching(f"({any_case(['http', 'https'])})://.+")


class EmptyValue(Exception):
    """A reader found blank text where it needs some. `Keys.read` words the error, since it knows the section."""


class ValueType(NamedTuple, Generic[T_co]):
    """A kind of value: how an editor checks it, and how the gateway reads it."""

    schema: Object
    read: Callable[[Node, Variables], T_co]

    def map(self, convert: Callable[[T_co], T]) -> "ValueType[T]":
        return ValueType(self.schema, lambda node, variables: convert(self.read(node, variables)))


def value_type(schema: Object) -> Callable[[Callable[[Node, Variables], T]], ValueType[T]]:
    """Turn the decorated reader into a `ValueType` with this schema."""
    return lambda read: ValueType(schema, read)


def tuple_of(item: ValueType[T]) -> ValueType[tuple[T, ...]]:
    """A list of such values, or a single one without the brackets."""

    def read(node: Node, variables: Variables) -> tuple[T, ...]:
        return tuple(item.read(child, variables) for child in node.one_or_more())

    return ValueType(one_or_more(item.schema), read)


def set_of(item: ValueType[T]) -> ValueType[frozenset[T]]:
    return tuple_of(item).map(frozenset)


def choice(words: Collection[str], cause: str, remedy: str, *, in_any_case: bool = False) -> ValueType[Any]:
    """One of these words. Any other is an error with this cause and remedy."""

    def read(node: Node, variables: Variables) -> str:
        text = variables.text(node)
        if (word := text.strip().lower() if in_any_case else text) not in words:
            raise node.error(cause, remedy)
        return word

    return ValueType(one_word_of(words, in_any_case=in_any_case), read)


def member_of(enum: type[EnumT]) -> ValueType[EnumT]:
    """A member of the enum, written in any case."""

    def read(node: Node, variables: Variables) -> EnumT:
        text = variables.text(node).strip().lower()
        try:
            return enum(text)
        except ValueError:
            remedy = (None if "," in text else did_you_mean(text, enum)) or f"Use {', '.join(enum)}"
            raise node.error(f"{node.label} cannot be `{shorten(text, 40)}`", remedy) from None

    return ValueType(one_word_of(enum, in_any_case=True), read)


TEXT = ValueType(SCALAR, lambda node, variables: variables.text(node))
TRIMMED_TEXT = TEXT.map(str.strip)
PATH = ValueType(SCALAR, lambda node, variables: variables.path(node))
_FLAG_SCHEMA = matching(any_case(FLAGS)) | {"type": ["boolean", "string"]}
FLAG = ValueType(_FLAG_SCHEMA, lambda node, variables: variables.flag(node))


@value_type(SCALAR)
def nonempty_text(node: Node, variables: Variables) -> str:
    if not (text := variables.text(node).strip()):
        raise EmptyValue
    return text


@value_type(HTTP_URL)
def secure_url(node: Node, variables: Variables) -> str:
    """An https URL. Plain http is accepted for loopback alone."""
    parts = split_url(node, url := nonempty_text.read(node, variables))
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise node.error(f"{node.label} is not an https URL", "Use https")
    return url


def split_url(node: Node, url: str) -> SplitResult:
    """Split an HTTP URL, or raise an error at the node that does not repeat it."""
    if " " in url or not url.isprintable():
        raise node.error(f"{node.label} holds a space or an invisible character", "Remove or percent-encode it")
    scheme = re.match("([A-Za-z]{1,8})://", url)
    if not scheme or scheme[1].lower() not in ("http", "https"):
        cause = f"uses {scheme[0]}, which is not supported" if scheme else "is not an HTTP URL"
        raise node.error(f"{node.label} {cause}", "Give one that starts with http:// or https://")
    try:
        parts = urlsplit(url)
        if parts.hostname and re.fullmatch(r"[\w.:%-]+", parts.hostname, re.A) and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise node.error(f"{node.label} has no valid host and port", "Write it like https://example.com:8443/mcp")
