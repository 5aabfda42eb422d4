"""`reads`, `effect`, `destinations` and `approve`, on a server or a tool."""

import re
from enum import StrEnum
from typing import TypeVar

from tidegate.config.document import Node, correction
from tidegate.config.variables import Variables
from tidegate.core.labels import Effect, Holds, Labels
from tidegate.core.text import shortened

KEYS = ("reads", "effect", "destinations", "approve")

Word = TypeVar("Word", bound=StrEnum)


def read_labels(entry: Node, variables: Variables) -> Labels:
    reads, effect, destinations, approve = map(entry.get, KEYS)
    if approve and variables.text(approve).strip().lower() != "always":
        raise approve.error("`approve` takes only `always`", "Write that, or remove it")
    return Labels(
        frozenset(read_word(one, Holds, variables) for one in reads.one_or_more())
        if reads
        else None,
        read_word(effect, Effect, variables) if effect else None,
        tuple(_path(one, variables) for one in destinations.one_or_more())
        if destinations
        else None,
        approve is not None,
    )


def read_word(node: Node, words: type[Word], variables: Variables) -> Word:
    text = variables.text(node).strip().lower()
    try:
        return words(text)
    except ValueError:
        remedy = None if "," in text else correction(text, words)
        raise node.error(
            f"{node.label} cannot be `{shortened(text, 40)}`",
            remedy or f"Use {', '.join(words)}",
        ) from None


def _path(node: Node, variables: Variables) -> str:
    # Lists are searched wherever they come, so the marks that people write for them say nothing.
    path = variables.text(node).strip().replace("[]", "").replace("[*]", "")
    # An index is refused, as it would leave the other items out. `filter[id]` is a name.
    if not all(re.split("[.+]", path)) or re.search(r"[,*]|\[(?![^\W\d]\w*\])", path):
        raise node.error(
            f"`{shortened(path, 60)}` is no path to an argument",
            "Write a list of names, like [to, message.cc]",
        )
    return path
