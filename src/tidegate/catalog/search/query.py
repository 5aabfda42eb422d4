"""Parsing of a query into weighted terms, and what may stand in for a term: synonyms, partial and fuzzy matches.

Each comparison involves only two words, so a hidden tool's words change nothing for the other tools.
"""

import re
from collections import defaultdict
from functools import cache
from itertools import islice
from typing import NamedTuple

from tidegate.catalog.search import lexicon
from tidegate.catalog.search.tokens import adjacent_compounds, mixed_case_words, stem, tokenize

MAX_QUERY_LENGTH = 1000
_MAX_WORDS = 64

_VERB_WEIGHT = 0.7
_NUMBER_WEIGHT = 0.5
_PURPOSE_WEIGHT = 0.5
_LITERAL_WEIGHT = 0.8
_COMPOUND_WEIGHT = 0.5

_SYNONYM_WEIGHT = 0.6
_ABBREVIATION_WEIGHT = 0.9

_MIN_PARTIAL_LENGTH = 4
_MIN_TYPO_LENGTH = 5

_PARTIAL_WEIGHT = 0.45
_TYPO_WEIGHT = 0.6


class QueryTerm(NamedTuple):
    weight: float
    is_explicit: bool
    """Whether the query has this very word. A term that is only inferred gets no partial or fuzzy matches."""


def parse_query(query: str) -> dict[str, QueryTerm]:
    """Return a query's terms by stem: its words, their compounds, and the kinds of any literal values in it."""
    query = query[:MAX_QUERY_LENGTH]
    words = tokenize(query)[:_MAX_WORDS]
    request = set(tokenize(re.split(lexicon.PURPOSE_CLAUSE, query, maxsplit=1)[0]))
    terms: dict[str, QueryTerm] = {}
    for word in words:
        term = stem(word)
        weight = _VERB_WEIGHT if term in _verb_stems() else _NUMBER_WEIGHT if term.isdigit() else 1
        terms.setdefault(term, QueryTerm(weight if word in request else weight * _PURPOSE_WEIGHT, True))
    # With the stop words, for the sake of "log in".
    pairs = adjacent_compounds(re.findall(r"\w+", query.lower()))
    for word in islice([*mixed_case_words(query), *pairs], _MAX_WORDS):
        terms.setdefault(stem(word), QueryTerm(_COMPOUND_WEIGHT, False))
    for pattern, kinds in lexicon.LITERAL_KINDS.items():
        if re.search(pattern, query):
            for kind in kinds.split():
                terms.setdefault(stem(kind), QueryTerm(_LITERAL_WEIGHT, False))
    return terms


def synonyms_of(term: str) -> dict[str, float]:
    """Return a term's synonyms and abbreviations, each with its weight relative to the term itself."""
    return _synonyms().get(term, {})


@cache
def _verb_stems() -> frozenset[str]:
    return frozenset(stem(verb) for group in lexicon.VERB_SYNONYMS for verb in group)


@cache
def _synonyms() -> dict[str, dict[str, float]]:
    synonyms: dict[str, dict[str, float]] = {}
    similar = lexicon.VERB_SYNONYMS + lexicon.NOUN_SYNONYMS
    for groups, similarity in ((similar, _SYNONYM_WEIGHT), (lexicon.ABBREVIATIONS, _ABBREVIATION_WEIGHT)):
        for group in groups:
            for word in group:
                synonyms.setdefault(stem(word), {}).update({stem(w): similarity for w in group})
    return synonyms


class TrigramIndex:
    """An index of terms by their three-letter pieces, for finding those that are spelled like another."""

    def __init__(self) -> None:
        self._by_trigram: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, term: str) -> None:
        """Index a term. Call this only once for each."""
        if len(term) >= _MIN_PARTIAL_LENGTH and term.isalpha():
            for trigram in {term[start : start + 3] for start in range(len(term) - 2)}:
                self._by_trigram[trigram].append(term)

    def partial_matches(self, term: str) -> dict[str, float]:
        """Return the terms that contain this one or are a prefix of it, each with its weight."""
        if len(term) < _MIN_PARTIAL_LENGTH:
            return {}
        candidates = self._by_trigram.get(term[:3], [])
        return {other: _PARTIAL_WEIGHT for other in candidates if _contains_word(other, term) or term.startswith(other)}

    def fuzzy_matches(self, term: str) -> dict[str, float]:
        """Return weighted guesses for a term that no tool has: it may be mistyped, or be two words run together."""
        if len(term) < _MIN_TYPO_LENGTH:
            return {}
        guesses = {}
        for other in self._by_trigram.get(term[:3], []) + self._by_trigram.get(term[-3:], []):
            if abs(len(other) - len(term)) <= 1 and _is_one_edit_apart(term, other):
                guesses[other] = _TYPO_WEIGHT
            elif _contains_word(term, other):
                guesses[other] = _PARTIAL_WEIGHT
        return guesses


def _contains_word(whole: str, part: str) -> bool:
    """Return whether `part` is a word within `whole`, as `quality` is in `airqualityforecast`.

    With only a letter or two before it, it is probably a different word.
    """
    # The stemmer has made a last y into an i.
    if len(part) > _MIN_PARTIAL_LENGTH:
        part = part.removesuffix("i")
    return whole.startswith(part) or part in whole[3:]


def _is_one_edit_apart(word: str, other: str) -> bool:
    """Return whether the words differ by one letter added, dropped or changed, or by two swapped."""
    pairs = enumerate(zip(word, other, strict=False))
    same = next((index for index, (a, b) in pairs if a != b), min(len(word), len(other)))
    word, other = word[same:], other[same:]
    swapped = word[1::-1] + word[2:]
    return word[1:] in (other, other[1:]) or other[1:] == word or swapped == other
