"""Finding the verb in a tool's name and description, and whether it reads or writes."""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import dropwhile, pairwise
from typing import NamedTuple

from tidegate.catalog.inference import vocabulary as known

_WORD = re.compile("|".join(known.TRANSLATIONS) + r"|[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|[\u0410-\u044f]+|[,/&]")
_ACCENT = re.compile("[\u0300-\u036f]")
_SENTENCE_END = re.compile(r"[.!?:;|\]](?:\s|$)|[\n\u3002\uff1b]| - ")
_VERBS = known.READ_VERBS | known.DERIVE_VERBS | known.WRITE_VERBS | known.WRITE_VERBS_OR_NOUNS
_INFLECTED = {
    form: verb
    for verb in sorted(_VERBS)
    for form in (f"{verb}s", f"{verb}es", re.sub("y$", "ies", verb), f"{verb.removesuffix('e')}ing")
    if form not in _VERBS and form != "news"
}
_REVERSIBLE = (known.WRITE_VERBS | known.WRITE_VERBS_OR_NOUNS) - {"draw", "sign", "play"}
_ARTICLES = ("a", "an", "the", "all")
_OBJECT_WORDS = (*_ARTICLES, "it", "them")
_ARGUMENT_LINE = re.compile(r"[\s*`-]*+(?::param )?(\w++)[*`]*+ ?(?:\([^)]{0,80}\))?[*`]*+ ?[:\uff1a-]")


class VerbSense(Enum):
    """What a verb implies about a tool's effect."""

    READS = auto()
    DERIVES = auto()
    MAY_WRITE = auto()
    """The word is either a writing verb or a noun."""
    WRITES = auto()
    UNKNOWN = auto()


class Verb(NamedTuple):
    sense: VerbSense = VerbSense.UNKNOWN
    word: str = ""
    """The word always comes from the vocabulary, so it is safe to show."""


def words_of(text: str) -> list[str]:
    """Split a text into lower-case words without accents. A change of case starts a new word."""
    if not text.isascii():
        chars = (_ACCENT.sub("", unicodedata.normalize("NFD", char)) if char < "\u0250" else char for char in text)
        text = "".join(chars)
    return [known.TRANSLATIONS.get(word) or word.lower() for word in _WORD.findall(text)]


def sentences_of(text: str) -> list[list[str]]:
    """Split prose into sentences of words. Changes of case are ignored, or `ClickHouse` would hold a verb."""
    return [words for part in _SENTENCE_END.split(text.lower()) if (words := words_of(part))]


def base_form(word: str) -> str:
    """Return a known verb's base form, such as `create` for `creates` and `creating`."""
    return _INFLECTED.get(word, word)


def split_description(text: str, names: Container[str]) -> tuple[str, dict[str, str]]:
    """Split a description into its prose and, by argument name, the lines that document arguments."""
    prose: list[str] = []
    documented = {}
    for line in text.splitlines():
        found = _ARGUMENT_LINE.match(line)
        if found and found[1] in names and prose:
            documented[found[1]] = line[found.end() :]
        else:
            prose.append(line)
    return "\n".join(prose), documented


def verb_of_name(words: Sequence[str], *, is_declared_read: bool = False) -> Verb:
    """Return a name's first verb, unless a later one writes: `search_and_replace` is not a read.

    With `is_declared_read`, what follows `get` is taken as its object, as in `get_create_fields`.
    """
    first = first_verb(words)
    has_object = is_declared_read and first.word in known.RETRIEVE_VERBS
    for before, word in pairwise(["", *words]):
        sense, is_joined = _classify_verb(word).sense, before in known.CONJUNCTIONS
        if (before, word) in known.WRITE_PHRASES:
            return Verb(VerbSense.WRITES, f"{before} {word}")
        if sense is VerbSense.WRITES and (is_joined or before in ("search", "find") or not has_object):
            return Verb(VerbSense.WRITES, word)
        if sense is VerbSense.MAY_WRITE and is_joined:
            return Verb(VerbSense.WRITES, word)
    if first.word == "resolve" and words[-1] in known.LOOKUP_NOUNS:
        return first._replace(sense=VerbSense.READS)
    return first


def first_verb(words: Iterable[str]) -> Verb:
    return next((verb for verb in map(_classify_verb, words) if verb.word), Verb())


def verb_of_description(sentences: Sequence[list[str]]) -> Verb:
    """Return the verb that a description opens with, after any heading, unless a writing verb is joined to it."""
    for position, sentence in enumerate(sentences[:3]):
        words = list(dropwhile(known.FILLERS.__contains__, sentence))
        opening = [base_form(word) for word in words[:2]]
        verb = first_verb(opening[:1])
        if tuple(opening) in known.WRITE_PHRASES:
            return Verb(VerbSense.WRITES, " ".join(opening))
        if joined := next(_conjoined_write_verbs(words), None):
            return Verb(VerbSense.WRITES, joined)
        if position and verb.word == "return":  # Any tool may say what it returns.
            break
        is_heading = {*words}.isdisjoint(_ARTICLES) and known.WRITE_VERBS.isdisjoint(words)
        if verb.word or not is_heading or opens_with_unknown_verb([words]):
            return verb
    return Verb()


def opens_with_unknown_verb(sentences: Sequence[list[str]]) -> bool:
    """Return whether the first word looks like a verb that the vocabulary lacks, as in `Frobnicate the list`."""
    first, second = [*sentences[0][:2], "", ""][:2] if sentences else ("", "")
    is_verb = second in _ARTICLES or first.endswith(("ize", "izes", "ify", "ifies", "ates"))
    return is_verb and not _classify_verb(base_form(first)).word and first not in known.FILLERS


def find_side_effect(sentences: Sequence[list[str]]) -> str | None:
    """Return a write that any sentence admits to, as in `Saves it`, `will also delete` or `are marked as read`."""
    for sentence in sentences:
        is_certain = known.CONDITIONAL_WORDS.isdisjoint(sentence)
        for index, (before, word, after) in enumerate(_with_neighbours(sentence)):
            verb = base_form(word)
            is_present_tense = before in ("", "and", "it", "tool") and word.endswith("s") and after not in ("", ",")
            is_active = before in ("will", "also", "automatically") or is_present_tense
            is_passive = word in known.SIDE_EFFECT_PARTICIPLES and (before in ("is", "are", "be") or after == "to")
            is_stored = verb in known.STORE_VERBS and _mentions_storage(sentence[index + 1 : index + 10])
            if (is_active and verb in known.SIDE_EFFECT_VERBS) or (is_certain and (is_passive or is_stored)):
                return verb
    return None


def _mentions_storage(words: Sequence[str]) -> bool:
    """Return whether the words name a place to store something, as in `… to the local disk`."""
    place = dropwhile(lambda word: word not in ("to", "into"), words)
    return not known.STORAGE_PLACES.isdisjoint(place)


def _conjoined_write_verbs(words: Sequence[str]) -> Iterator[str]:
    """Yield the writing verbs that follow `and` or a comma, unless they may be nouns in a list."""
    for index, (before, word, after) in enumerate(_with_neighbours(words)):
        verb = _classify_verb(base_form(word))
        is_plain_verb = verb.sense is VerbSense.WRITES and before not in (",", "/")
        is_verb = is_plain_verb or after in _OBJECT_WORDS or index == 2
        if before in known.CONJUNCTIONS and is_verb and verb.sense in (VerbSense.WRITES, VerbSense.MAY_WRITE):
            yield verb.word


def _with_neighbours(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    return zip(["", *words], words, [*words[1:], ""], strict=False)


def _classify_verb(word: str) -> Verb:
    if word in known.READ_VERBS:
        return Verb(VerbSense.READS, word)
    if word in known.DERIVE_VERBS:
        return Verb(VerbSense.DERIVES, word)
    if word in known.WRITE_VERBS_OR_NOUNS:
        return Verb(VerbSense.MAY_WRITE, word)
    is_reversed = word.startswith(("un", "re", "de")) and word[2:] in _REVERSIBLE
    return Verb(VerbSense.WRITES, word) if word in known.WRITE_VERBS or is_reversed else Verb()
