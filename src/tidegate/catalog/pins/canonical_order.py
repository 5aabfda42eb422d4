"""Sorting of the lists in a definition whose order means nothing, so that reordering does not count as a change.

A server that serialises a set gives a different order in each process, in its schemas and in its prose.
"""

import re
from typing import Any

from tidegate.catalog.schema.tree import COMBINATORS, MAX_DEPTH
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object, canonical

_UNORDERED_KEYS = word_set("enum required type examples tags scopes audience").union(COMBINATORS)
_PROSE_KEYS = word_set("description title")

_WORD = r"[^\W\d][\w-]*+(?:[./:]\w[\w-]*+)*+"
_ITEM = rf"(?<![\w./:-])(?:{_WORD}|'[\w .:/-]{{1,60}}'|\"[\w .:/-]{{1,60}}\"|`[\w.:/-]{{1,60}}`)"
_LIST = re.compile(rf"{_ITEM}(?P<separator>, ?| ?\| ?){_ITEM}(?:(?P=separator){_ITEM})*+")
_ONE_WORD = re.compile(_WORD)
_LIST_OPENER = re.compile(r"(?:^|[:=(\[{'\"`\n]|\b(?:are|of|defaults? to|includes?|e\.g\.,?)) *\Z", re.I)
_LIST_CLOSER = re.compile(r" *(?:\Z|[.;()\]}'\"`\n])")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_ORDER_WORDS = re.compile(
    r"\b(?:order(?:ed)?|sequence|steps?|precedence|priority|preference|respectively|first|then"
    r"|lowest|highest|ascending|descending)\b",
    re.I,
)
# If one of these is among them, words between commas are a sentence and not a list.
_SENTENCE_WORDS = word_set(
    "always never not no yes only except but and or nor if unless else otherwise then first next "
    "finally before after instead however please"
)
_MIN_DELIMITED_ITEMS, _MIN_INLINE_ITEMS = 3, 5
_CONTEXT_LENGTH = 80


def with_sorted_lists(value: Any, depth: int = 0) -> Any:
    """Return a copy of a definition with its unordered lists sorted.

    Lock files hold digests of this form, so any change to it puts them out of date.
    """
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, list):
        return [with_sorted_lists(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _sort_member(value, key, depth + 1) for key in value}
    return value


def _sort_member(node: Object, key: str, depth: int) -> Any:
    value = node[key]
    if isinstance(value, str):
        if key == "default" and (found := _LIST.fullmatch(value)):
            return _sort_items(found)
        return _sort_prose_lists(value) if key in _PROSE_KEYS or key == "default" else value
    if not isinstance(value, list):
        return with_sorted_lists(value, depth)
    if key == "default":
        is_tuple = "prefixItems" in node or isinstance(node.get("items"), list)
        are_words = all(isinstance(item, str) and _ONE_WORD.fullmatch(item) for item in value)
        return sorted(value) if are_words and not is_tuple and _SENTENCE_WORDS.isdisjoint(value) else value
    if key == "enum" and any(other != key and other.startswith(("enum", "x-enum")) for other in node):
        return value  # A sibling such as `enumNames` matches the values by position.
    items = with_sorted_lists(value, depth)
    return sorted(items, key=canonical) if key in _UNORDERED_KEYS else items


def _sort_prose_lists(text: str) -> str:
    lists = list(_LIST.finditer(text)) if "," in text or "|" in text else []
    starts = [found.start() for found in lists] + [len(text)]
    parts = [text[: starts[0]]]
    for found, following in zip(lists, starts[1:], strict=True):
        after = text[found.end() : following]
        is_unordered = _is_unordered(found, parts[-1][-_CONTEXT_LENGTH:], after[:_CONTEXT_LENGTH])
        parts += [_sort_items(found) if is_unordered else found[0], after]
    return "".join(parts)


def _is_unordered(found: re.Match[str], before: str, after: str) -> bool:
    """Return whether a list in prose may be sorted.

    One that is not clearly set off must be longer to count: in "never delete, ask, wait", the first item belongs to the
    word before it.
    """
    separator = found["separator"]
    is_delimited = " " not in separator or (_LIST_OPENER.search(before) and _LIST_CLOSER.match(after))
    min_items = _MIN_DELIMITED_ITEMS if is_delimited else _MIN_INLINE_ITEMS
    if found[0].count(separator) + 1 < min_items:
        return False
    sentence = f"{_SENTENCE_END.split(before)[-1]} {_SENTENCE_END.split(after)[0]}"
    return not _ORDER_WORDS.search(sentence)


def _sort_items(found: re.Match[str]) -> str:
    items = found[0].split(found["separator"])
    if _SENTENCE_WORDS.isdisjoint(map(str.lower, items)):
        items.sort()
    return found["separator"].join(items)
