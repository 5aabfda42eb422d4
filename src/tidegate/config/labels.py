"""`reads`, `effect`, `destinations` and `approve`, on a server or a tool."""

import re
from enum import StrEnum
from typing import TypeVar

from tidegate.config.document import Node, did_you_mean
from tidegate.config.variables import Variables
from tidegate.core.labels import DataLabel, Effect, Labels
from tidegate.core.text import shorten

KEYS = ("reads", "effect", "destinations", "approve")

EnumT = TypeVar("EnumT", bound=StrEnum)


def read_labels(entry: Node, variables: Variables) -> Labels:
    reads, effect, destinations, approve = map(entry.get, KEYS)
    if approve and variables.text(approve).strip().lower() != "always":
        raise approve.error("`approve` takes only `always`", "Write that, or remove it")
    return Labels(
        frozenset(read_enum(one, DataLabel, variables) for one in reads.one_or_more()) if reads else None,
        read_enum(effect, Effect, variables) if effect else None,
        tuple(_read_argument_path(one, variables) for one in destinations.one_or_more()) if destinations else None,
        approve is not None,
    )


def read_enum(node: Node, enum_type: type[EnumT], variables: Variables) -> EnumT:
    text = variables.text(node).strip().lower()
    try:
        return enum_type(text)
    except ValueError:
        remedy = None if "," in text else did_you_mean(text, enum_type)
        raise node.error(
            f"{node.label} cannot be `{shorten(text, 40)}`", remedy or f"Use {', '.join(enum_type)}"
        ) from None


def _read_argument_path(node: Node, variables: Variables) -> str:
    # Lists are searched wherever they come, so the marks that people write for them say nothing.
    path = variables.text(node).strip().replace("[]", "").replace("[*]", "")
    # An index is refused, as it would leave the other items out. `filter[id]` is a name.
    if not all(re.split("[.+]", path)) or re.search(r"[,*]|\[(?![^\W\d]\w*\])", path):
        raise node.error(
            f"`{shorten(path, 60)}` is no path to an argument", "Write a list of names, like [to, message.cc]"
        )
    return path
