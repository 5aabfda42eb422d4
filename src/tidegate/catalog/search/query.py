"""Parsing of a query into weighted terms, and the synonyms of a term."""

import re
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
    for groups, similarity in (
        (lexicon.VERB_SYNONYMS + lexicon.NOUN_SYNONYMS, _SYNONYM_WEIGHT),
        (lexicon.ABBREVIATIONS, _ABBREVIATION_WEIGHT),
    ):
        for group in groups:
            for word in group:
                synonyms.setdefault(stem(word), {}).update({stem(w): similarity for w in group})
    return synonyms
