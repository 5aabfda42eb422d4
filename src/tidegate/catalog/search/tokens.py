"""Tokenizing and stemming of prose and identifiers."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise

from tidegate.catalog.search.lexicon import STOP_WORDS

_MAX_WORD_LENGTH = 40
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Python does not count the vowel signs of Indic scripts as letters.
_INDIC = "\u0900-\u0963\u0970-\u0dff"
# Compiled at its first use: these ranges would slow start-up.
_WORD = rf"([{_UNSPACED_SCRIPTS}]+)|\d+|[{_INDIC}]+|[^\W\d_{_UNSPACED_SCRIPTS}]+"
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
# Splits getURL and HTTPServer, but not URLs.
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")
_MIXED_CASE_WORD = re.compile(r"\b[A-Za-z][a-z]{0,15}[A-Z]{1,5}[a-z]{0,15}\b")
_PLAIN_LETTERS = str.maketrans("\u0131łøđ", "ilod")


def tokenize(text: str) -> list[str]:
    """Return a text's words in order, without case, accents or stop words."""
    if not text.isascii():
        # The cut is for ligatures, of which one can decompose into 18 letters.
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)[: 3 * len(text) + 9])
        text = unicodedata.normalize("NFC", text)
    words: list[str] = []
    for match in re.finditer(_WORD, _CAMEL_BOUNDARY.sub(" ", text).casefold().translate(_PLAIN_LETTERS)):
        if run := match[1]:
            # With no spaces to go by, any character or any two neighbours may be a word.
            words += [*run, *(first + second for first, second in pairwise(run))]
        elif match[0] not in STOP_WORDS:
            words.append(match[0][:_MAX_WORD_LENGTH])
    return words


def split_identifiers(identifiers: str) -> str:
    return " ".join(re.split(r"[\s_-]+", _CAMEL_BOUNDARY.sub(" ", identifiers))).strip()


def mixed_case_words(text: str) -> list[str]:
    """Return the mixed-case words unsplit, since others write GitHub as github."""
    return [word.lower() for word in _MIXED_CASE_WORD.findall(text) if _CAMEL_BOUNDARY.search(word)]


def adjacent_compounds(words: list[str]) -> list[str]:
    """Return each word joined to the next, since others write file system as filesystem."""
    return [both for both in map("".join, pairwise(words)) if both.isascii() and both.isalpha()]


@lru_cache(maxsize=32_768)
def stem(word: str) -> str:
    return _stemmer("russian" if "\u0430" <= word[0] <= "\u044f" else "english")(word)


@cache
def _stemmer(language: str) -> Callable[[str], str]:
    from Stemmer import Stemmer  # Loaded on first use, since most runs never search.

    # With its own cache turned off, the stemmer never releases the GIL, so threads can share it.
    stem_word: Callable[[str], str] = Stemmer(language, 0).stemWord
    return stem_word
