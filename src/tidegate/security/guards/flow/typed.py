"""Finds the destinations in what a host's user typed. Each is a whole word, and covers as little as it can."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from urllib.parse import unquote

from tidegate.core.destinations import UnclearDestination, parse_destinations
from tidegate.core.principal import fold_case
from tidegate.security.guards.flow.links import MAX_LINK_LENGTH, is_bare_host
from tidegate.security.taint.conversations import MAX_TYPED

_MAX_NAME_LENGTH = 100
_BREAKS = (
    r"\s,;<>()\[\]{}\"`\u2014\u201c-\u201f\xab\xbb\u3001\u3002\u300c-\u300f\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
)
# A word with a slash may be a URL, in which brackets and commas end nothing. Nor does the comma in 12,345.
_WORD = re.compile(
    rf"[^{_BREAKS}/]*+/[^\s<>\"`\u201d\xbb\u3001\u3002\uff0c]*+|(?:[^{_BREAKS}]|(?<=\d),(?=\d{{3}}(?!\d)))++"
)
_OPENERS, _CLOSERS = "'*~|", "'*~|.,;:!?]}"
_POSSESSIVE = re.compile(r"(?<=[a-z])['\u2019]s\Z", re.IGNORECASE)
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7a3"
_UNSPACED_ADDRESS = re.compile(rf"(?<![^{_UNSPACED}])[!-?A-~]++@[a-zA-Z\d.-]++(?<=[a-zA-Z])(?![^{_UNSPACED}])")
"""An address within a word of Thai, Japanese, Chinese or Korean, which put no space around it."""
_LABEL = re.compile(r"[a-z]++[:=](?![/\d])", re.IGNORECASE)
"""As in `to:bob@example.com` and `mailto:bob@example.com`."""
_CHAT_LINK = re.compile(r"<((?:mailto|https?):[^\s<>|]++)\|")
"""Slack hands a bot a typed address as `<mailto:bob@example.com|bob@example.com>`, and a link likewise."""
_GROUPED_NUMBER = re.compile(
    r"(?<![\w+.@/-])(?:[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?|\+\d{1,4}(?:[ -]\d{1,8}){1,6})(?![\w@])"
)
"""An IBAN or an international telephone number, written in groups."""


class TrustedOrTyped(Set[str]):
    """A trusted list that also contains what was typed. Only digests of that are kept, so iterating leaves it out."""

    def __init__(self, listed: Set[str], was_typed: Callable[[str], bool]) -> None:
        self._listed = listed
        self._was_typed = was_typed

    def __contains__(self, entry: object) -> bool:
        # People leave out a channel's #.
        return entry in self._listed or (type(entry) is str and self._was_typed(entry.removeprefix("#")))

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)


def typed_destinations(texts: Sequence[str]) -> list[str]:
    """Return the entries of a trusted list that the texts vouch for. Those most worth keeping come last.

    Any word counts, since any word may name a channel or a user. So does a whole text, if it is short.
    """
    found = [word for text in texts for word in (*_WORD.findall(_CHAT_LINK.sub(r"<\1 ", text)), *_phrases(text))]
    latest_last = reversed(dict.fromkeys(reversed(found)))
    words = [_trim(word) for word in latest_last if len(word) <= MAX_LINK_LENGTH]
    words += [address for word in words if word.count("@") == 1 and "/" not in word for address in _addresses_in(word)]
    words.sort(key=lambda word: ("@" in word or "/" in word, not word.isalpha()))
    return list(dict.fromkeys(entry for word in words[-MAX_TYPED:] for entry in _entries(word)))


def _phrases(text: str) -> Iterator[str]:
    if len(text) <= _MAX_NAME_LENGTH and " " in (name := text.strip()) and not {"@", "/"} & set(name):
        yield name
    for number in _GROUPED_NUMBER.findall(text):
        yield from (number, re.sub("[ -]", "", number))


def _trim(word: str) -> str:
    """Take off the punctuation of the sentence around a word."""
    marks = "" if word.isascii() else "".join(filter(_is_foreign_mark, set(word)))
    word = word.lstrip(_OPENERS + marks).rstrip(_CLOSERS + marks)
    if word.count(")") > word.count("("):
        word = word.rstrip(_CLOSERS + marks + ")")
    if word.startswith("_") and word.endswith("_"):
        word = word.strip("_")
    return word[label.end() :] if " " not in word and (label := _LABEL.match(word)) else word


def _is_foreign_mark(char: str) -> bool:
    """Whether a character is punctuation or a symbol outside ASCII, such as a dash, a bullet or an emoji."""
    return not char.isascii() and (unicodedata.category(char)[0] in "PS" or char == "\ufe0f")


def _addresses_in(word: str) -> list[str]:
    """Return the addresses that grammar has joined to more text, as in `bob@example.com's`."""
    bare = _POSSESSIVE.sub("", word)
    return [address for address in _UNSPACED_ADDRESS.findall(bare) if address != word]


def _entries(word: str) -> Iterator[str]:
    if not word or not word.isprintable():
        return
    is_url = word.lower().startswith(("http:", "https:"))
    with suppress(UnclearDestination):
        if is_url or (not word.isalpha() and "@" not in word and is_bare_host(word, use_heuristics=True)):
            # The guard reads a link both as it is and unescaped.
            for form in dict.fromkeys([word, unquote(word)]):
                yield from (place.page for place in parse_destinations(form, is_fetched=True) if place.page)
        elif "@" in word[1:]:
            yield from (address.entry for address in parse_destinations(word, is_fetched=False))
    if is_url or "@" in word[1:] or (word[0] == "@" and "." in word):  # The last would be a whole domain.
        return
    if word[0] != "#":
        yield fold_case(word)
    if word[0] in "#@" and word[1:2].isalnum() and "//" not in word:
        yield fold_case(word[1:])
