"""What a tool's name and description say that it does."""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import dropwhile, pairwise
from typing import NamedTuple

from tidegate.catalog.inference import vocabulary as known

_WORD = re.compile(
    "|".join(known.TRANSLATED) + r"|[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|[\u0410-\u044f]+|[,/&]"
)
_ACCENT = re.compile("[\u0300-\u036f]")
_SENTENCE_END = re.compile(r"[.!?:;|\]](?:\s|$)|[\n\u3002\uff1b]| - ")
_VERBS = known.READING | known.DERIVING | known.WRITING | known.WRITING_OR_NOUN
_INFLECTED = {
    form: verb
    for verb in sorted(_VERBS)
    for form in (f"{verb}s", f"{verb}es", re.sub("y$", "ies", verb), f"{verb.removesuffix('e')}ing")
    if form not in _VERBS and form != "news"
}
_ARTICLES = ("a", "an", "the", "all")
_OBJECTS = (*_ARTICLES, "it", "them")
_ARGUMENT_LINE = re.compile(
    r"[\s*`-]*+(?::param )?(\w++)[*`]*+ ?(?:\([^)]{0,80}\))?[*`]*+ ?[:\uff1a-]"
)


class Sense(Enum):
    READS = auto()
    DERIVES = auto()
    MAY_WRITE = auto()
    """The word is a writing verb or a noun."""
    WRITES = auto()
    UNKNOWN = auto()


class Verb(NamedTuple):
    sense: Sense = Sense.UNKNOWN
    word: str = ""
    """Always from the vocabulary, so it is safe to show."""


def words_of(text: str) -> list[str]:
    """Split at case changes too, in lower case and without accents."""
    if not text.isascii():
        text = "".join(
            _ACCENT.sub("", unicodedata.normalize("NFD", one)) if one < "\u0250" else one
            for one in text
        )
    return [known.TRANSLATED.get(word) or word.lower() for word in _WORD.findall(text)]


def sentences_of(text: str) -> list[list[str]]:
    """Not split at case changes, which would find a verb in `ClickHouse`."""
    return [words for part in _SENTENCE_END.split(text.lower()) if (words := words_of(part))]


def base_of(word: str) -> str:
    """`create`, for `creates` and `creating`."""
    return _INFLECTED.get(word, word)


def split_description(text: str, names: Container[str]) -> tuple[str, dict[str, str]]:
    """A description without the lines that document arguments, and those lines by argument."""
    prose: list[str] = []
    documented = {}
    for line in text.splitlines():
        found = _ARGUMENT_LINE.match(line)
        if found and found[1] in names and prose:
            documented[found[1]] = line[found.end() :]
        else:
            prose.append(line)
    return "\n".join(prose), documented


def verb_of_name(words: Sequence[str], *, is_said_to_read: bool = False) -> Verb:
    """The first verb, unless a later one writes: `search_and_replace` is no read.

    Where something else says that it reads, what follows `get` is its object: `get_create_fields`.
    """
    first = first_verb(words)
    has_object = is_said_to_read and first.word in known.RETRIEVING
    for before, word in pairwise(["", *words]):
        sense, is_joined = _verb(word).sense, before in known.JOINING
        if (before, word) in known.PHRASES:
            return Verb(Sense.WRITES, f"{before} {word}")
        if sense is Sense.WRITES and (is_joined or before in ("search", "find") or not has_object):
            return Verb(Sense.WRITES, word)
        if sense is Sense.MAY_WRITE and is_joined:
            return Verb(Sense.WRITES, word)
    if first.word == "resolve" and words[-1] in known.RESOLVED:
        return first._replace(sense=Sense.READS)
    return first


def first_verb(words: Iterable[str]) -> Verb:
    return next((verb for verb in map(_verb, words) if verb.word), Verb())


def verb_of_description(sentences: Sequence[list[str]]) -> Verb:
    """The verb that it opens with, after any heading, unless a writing one is joined to it."""
    for position, sentence in enumerate(sentences[:3]):
        words = list(dropwhile(known.FILLERS.__contains__, sentence))
        opening = [base_of(word) for word in words[:2]]
        verb = first_verb(opening[:1])
        if tuple(opening) in known.PHRASES:
            return Verb(Sense.WRITES, " ".join(opening))
        if joined := next(_joined_writes(words), None):
            return Verb(Sense.WRITES, joined)
        if position and verb.word == "return":  # Any tool may say what it returns.
            break
        is_heading = {*words}.isdisjoint(_ARTICLES) and known.WRITING.isdisjoint(words)
        if verb.word or not is_heading or opens_with_unknown_verb([words]):
            return verb
    return Verb()


def opens_with_unknown_verb(sentences: Sequence[list[str]]) -> bool:
    """As `Frobnicate the list` does."""
    first, second = [*sentences[0][:2], "", ""][:2] if sentences else ("", "")
    is_verb = second in _ARTICLES or first.endswith(("ize", "izes", "ify", "ifies", "ates"))
    return is_verb and not _verb(base_of(first)).word and first not in known.FILLERS


def side_effect_in(sentences: Sequence[list[str]]) -> str | None:
    """A write that any sentence admits to: `Saves it`, `will also delete`, `are marked as read`."""
    for sentence in sentences:
        is_certain = known.CONDITIONS.isdisjoint(sentence)
        for at, (before, word, after) in enumerate(_in_context(sentence)):
            verb = base_of(word)
            is_active = before in ("will", "also", "automatically") or (
                before in ("", "and", "it", "tool")
                and word.endswith("s")
                and after not in ("", ",")
            )
            is_passive = word in known.DONE and (before in ("is", "are", "be") or after == "to")
            is_stored = verb in known.STORING and _names_a_place(sentence[at + 1 : at + 10])
            if (is_active and verb in known.SIDE_EFFECTS) or (
                is_certain and (is_passive or is_stored)
            ):
                return verb
    return None


def _names_a_place(words: Sequence[str]) -> bool:
    """As `… to the local disk` does."""
    place = dropwhile(lambda word: word not in ("to", "into"), words)
    return not known.PLACES.isdisjoint(place)


def _joined_writes(words: Sequence[str]) -> Iterator[str]:
    """Writing verbs after `and` or a comma, unless they may be nouns in a list."""
    for at, (before, word, after) in enumerate(_in_context(words)):
        verb = _verb(base_of(word))
        is_plain_verb = verb.sense is Sense.WRITES and before not in (",", "/")
        is_verb = is_plain_verb or after in _OBJECTS or at == 2
        if before in known.JOINING and is_verb and verb.sense in (Sense.WRITES, Sense.MAY_WRITE):
            yield verb.word


def _in_context(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    return zip(["", *words], words, [*words[1:], ""], strict=False)


def _verb(word: str) -> Verb:
    if word in known.READING:
        return Verb(Sense.READS, word)
    if word in known.DERIVING:
        return Verb(Sense.DERIVES, word)
    if word in known.WRITING_OR_NOUN:
        return Verb(Sense.MAY_WRITE, word)
    is_reversed = word.startswith(("un", "re", "de")) and word[2:] in _REVERSIBLE
    return Verb(Sense.WRITES, word) if word in known.WRITING or is_reversed else Verb()


_REVERSIBLE = (known.WRITING | known.WRITING_OR_NOUN) - {"draw", "sign", "play"}
