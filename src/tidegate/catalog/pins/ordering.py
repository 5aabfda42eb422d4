"""Sorting the lists of a definition whose order means nothing, so that they can be compared.

A server that writes out a set gives another order in each process.
"""

import re
from typing import Any

from tidegate.catalog.schema.document import MAX_DEPTH
from tidegate.catalog.schema.tree import COMBINATORS, words
from tidegate.wire.codec import Object, canonical

_SETS = words("enum required type examples tags scopes audience").union(COMBINATORS)
_PROSE = words("description title")

_WORD = r"[^\W\d][\w-]*+(?:[./:]\w[\w-]*+)*+"
_ITEM = rf"(?<![\w./:-])(?:{_WORD}|'[\w .:/-]{{1,60}}'|\"[\w .:/-]{{1,60}}\"|`[\w.:/-]{{1,60}}`)"
_LIST = re.compile(rf"{_ITEM}(?P<separator>, ?| ?\| ?){_ITEM}(?:(?P=separator){_ITEM})*+")
_ONE_WORD = re.compile(_WORD)
_OPENS = re.compile(r"(?:^|[:=(\[{'\"`\n]|\b(?:are|of|defaults? to|includes?|e\.g\.,?)) *\Z", re.I)
_CLOSES = re.compile(r" *(?:\Z|[.;()\]}'\"`\n])")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_SAYS_ORDER = re.compile(
    r"\b(?:order(?:ed)?|sequence|steps?|precedence|priority|preference|respectively|first|then"
    r"|lowest|highest|ascending|descending)\b",
    re.I,
)
# With one of these among them, words between commas are a sentence.
_GRAMMAR = words(
    "always never not no yes only except but and or nor if unless else otherwise then first next "
    "finally before after instead however please"
)
_FEWEST_SET_APART, _FEWEST_IN_A_SENTENCE = 3, 5
_CONTEXT = 80


def with_sorted_lists(value: Any, depth: int = 0) -> Any:
    """The form that a lock's digest is taken of. To change it is to put locks out of date."""
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, list):
        return [with_sorted_lists(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _member(value, key, depth + 1) for key in value}
    return value


def _member(node: Object, key: str, depth: int) -> Any:
    value = node[key]
    if isinstance(value, str):
        if key == "default" and (found := _LIST.fullmatch(value)):
            return _sorted_items(found)
        return _sorted_prose(value) if key in _PROSE or key == "default" else value
    if not isinstance(value, list):
        return with_sorted_lists(value, depth)
    if key == "default":
        is_tuple = "prefixItems" in node or isinstance(node.get("items"), list)
        are_words = all(isinstance(one, str) and _ONE_WORD.fullmatch(one) for one in value)
        return sorted(value) if are_words and not is_tuple and _GRAMMAR.isdisjoint(value) else value
    if key == "enum" and any(
        other != key and other.startswith(("enum", "x-enum")) for other in node
    ):
        return value  # Its titles go by position.
    items = with_sorted_lists(value, depth)
    return sorted(items, key=canonical) if key in _SETS else items


def _sorted_prose(text: str) -> str:
    lists = list(_LIST.finditer(text)) if "," in text or "|" in text else []
    starts = [found.start() for found in lists] + [len(text)]
    parts = [text[: starts[0]]]
    for found, following in zip(lists, starts[1:], strict=True):
        after = text[found.end() : following]
        is_set = _is_set(found, parts[-1][-_CONTEXT:], after[:_CONTEXT])
        parts += [_sorted_items(found) if is_set else found[0], after]
    return "".join(parts)


def _is_set(found: re.Match[str], before: str, after: str) -> bool:
    """In "never delete, ask, wait", the first item belongs to the word before it."""
    separator = found["separator"]
    is_set_apart = " " not in separator or (_OPENS.search(before) and _CLOSES.match(after))
    fewest = _FEWEST_SET_APART if is_set_apart else _FEWEST_IN_A_SENTENCE
    if found[0].count(separator) + 1 < fewest:
        return False
    sentence = f"{_SENTENCE_END.split(before)[-1]} {_SENTENCE_END.split(after)[0]}"
    return not _SAYS_ORDER.search(sentence)


def _sorted_items(found: re.Match[str]) -> str:
    items = found[0].split(found["separator"])
    if _GRAMMAR.isdisjoint(map(str.lower, items)):
        items.sort()
    return found["separator"].join(items)
