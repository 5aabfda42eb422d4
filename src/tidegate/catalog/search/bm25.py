"""Ranking of tools by the words that they share with a query, with BM25F.

A tool's term weights depend on that tool alone, so they are cached across indexes. Document frequencies are counted at
each search, over the visible tools.
"""

import heapq
import math
import sys
import threading
import time
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tidegate.catalog.search.document import SearchDocument, SearchFields, extract_fields
from tidegate.catalog.search.query import MAX_QUERY_LENGTH, QueryTerm, TrigramIndex, parse_query, synonyms_of
from tidegate.catalog.search.tokens import adjacent_compounds, mixed_case_words, stem, tokenize

# A field's weight, and the length in words beyond which it is diluted. BM25 would use the mean
# length, through which a hidden tool could move the others.
_FIELD_WEIGHTS = {
    "name": (3.0, 3),
    "title": (2.0, 3),
    "summary": (1.5, 10),
    "details": (0.6, 30),
    "parameters": (0.8, 6),
    "about_parameters": (0.4, 25),
    "server": (1.5, 2),
    "about_server": (0.5, 20),
}
_BM25_K1 = 1.5
_BM25_B = 0.75
_MAX_CACHED_TERMS = 1_000_000


_WHOLE_NAME_BONUS = 0.4
_TERMS_PER_YIELD = 200


class TermVector(NamedTuple):
    """The terms of one tool, with how strongly the tool is about each."""

    name: str
    server: str
    name_terms: tuple[str, ...]
    terms: tuple[str, ...]
    weights: Sequence[float]
    """One weight for each term, between 0 and 1."""


class _Postings:
    """The documents that have one term."""

    __slots__ = ("positions", "weights")

    def __init__(self) -> None:
        self.positions = array("I")
        self.weights = array("f")


class LexicalIndex:
    """An immutable inverted index of tools. Building one is slow, so do it in a thread."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        self._vectors: list[TermVector] = []
        self._postings: dict[str, _Postings] = {}
        self._trigrams = TrigramIndex()
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._by_name_term: defaultdict[str, list[int]] = defaultdict(list)
        for position, vector in enumerate(_vectors_yielding_gil(documents)):
            self._add(position, vector)

    def _add(self, position: int, vector: TermVector) -> None:
        self._vectors.append(vector)
        for name in (vector.name, _full_name(vector)):
            self._by_name[name.casefold()].append(position)
        for term in vector.name_terms:
            self._by_name_term[term].append(position)
        for term, weight in zip(vector.terms, vector.weights, strict=True):
            postings = self._postings.get(term)
            if postings is None:
                postings = self._postings[term] = _Postings()
                self._trigrams.add(term)
            postings.positions.append(position)
            postings.weights.append(weight)

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]:
        """Return the positions of the matching documents, best first, as if the `hidden` ones did not exist."""
        return self.top_results(query, self.scores(query, hidden), limit, hidden)

    def top_results(self, query: str, scores: dict[int, float], limit: int, hidden: Set[int]) -> list[int]:
        """Return the tools that the query names exactly, and then those that score highest. Ties keep their order."""
        name = query[:MAX_QUERY_LENGTH].strip(" \t\r\n`'\"")
        named = [position for position in self._by_name.get(name.casefold(), ()) if name and position not in hidden]

        def precedence(position: int) -> tuple[bool, bool, float]:
            # One tool's own name may equal another's prefixed name. The prefixed one wins.
            vector = self._vectors[position]
            return _full_name(vector) != name, vector.name != name, -scores.get(position, 0)

        named.sort(key=precedence)
        others = heapq.nlargest(limit, sorted(scores), key=scores.__getitem__)
        return list(dict.fromkeys(named + others))[: max(limit, 0)]

    def scores(self, query: str, hidden: Set[int]) -> dict[int, float]:
        """Return the score of each visible document that matches, by position."""
        hidden = frozenset(hidden)
        totals = [0.0] * len(self._vectors)
        matched: dict[str, float] = {}
        for text, term in parse_query(query).items():
            forms = self._expand_term(text, term, hidden)
            for position, score in self._score_term(text, forms, hidden).items():
                totals[position] += term.weight * score
            for form, similarity in forms.items():
                matched[form] = max(similarity, matched.get(form, 0))
        # Of `get_issue` and `get_issue_comments`, prefer the one whose whole name the query covers.
        for position, share in self._name_coverage(matched).items():
            totals[position] *= 1 + _WHOLE_NAME_BONUS * share
        return {at: total for at, total in enumerate(totals) if total and at not in hidden}

    def _expand_term(self, text: str, term: QueryTerm, hidden: frozenset[int]) -> dict[str, float]:
        """Return the forms that may stand for a term in a document, each with its weight."""
        forms = {}
        if term.is_explicit:
            forms = self._trigrams.partial_matches(text)
            if not self._document_frequency(text, hidden):
                forms |= self._trigrams.fuzzy_matches(text)
        return forms | synonyms_of(text) | {text: 1}

    def _score_term(self, text: str, forms: dict[str, float], hidden: frozenset[int]) -> dict[int, float]:
        """Return each document's score for the best of the forms that it has."""
        visible = max(len(self._vectors) - len(hidden), 1)
        own_frequency = self._document_frequency(text, hidden)
        best: dict[int, float] = {}
        for form, similarity in forms.items():
            if not (frequency := self._document_frequency(form, hidden)):
                continue
            # A rare synonym must not count for more than the common word that was asked for.
            weight = similarity * math.log((visible + 1) / (max(frequency, own_frequency) + 0.5))
            postings = self._postings[form]
            for position, term_weight in zip(postings.positions, postings.weights, strict=True):
                if (score := weight * term_weight) > best.get(position, 0):
                    best[position] = score
        return best

    def _name_coverage(self, matched: dict[str, float]) -> dict[int, float]:
        shares: dict[int, float] = {}
        # Hidden documents affect the order of the forms, and that would affect how the sums round.
        for form, similarity in sorted(matched.items()):
            for position in self._by_name_term.get(form, ()):
                shares[position] = shares.get(position, 0) + similarity / len(self._vectors[position].name_terms)
        return shares

    def _document_frequency(self, term: str, hidden: frozenset[int]) -> int:
        """Count the visible documents that have the term."""
        if (postings := self._postings.get(term)) is None:
            return 0
        hidden_count = len(hidden.intersection(postings.positions)) if hidden else 0
        return len(postings.positions) - hidden_count


class _TermVectorCache:
    """An LRU cache of term vectors, so that a new index analyses only the tools that changed."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, TermVector] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, document: SearchDocument) -> TermVector:
        with self._lock:
            if vector := self._entries.get(document.digest):
                self._entries.move_to_end(document.digest)
                return vector
            vector = self._entries[document.digest] = _analyse(extract_fields(document))
            self._size += _size_of(vector)
            while self._size > _MAX_CACHED_TERMS:
                self._size -= _size_of(self._entries.popitem(last=False)[1])
            return vector


term_vector_of = _TermVectorCache().get


def _size_of(vector: TermVector) -> int:
    # An empty vector takes about as much memory as 20 terms do.
    return 20 + len(vector.terms)


def _analyse(fields: SearchFields) -> TermVector:
    counts: defaultdict[str, float] = defaultdict(float)
    for field, text in fields._asdict().items():
        words = tokenize(text)
        weight, usual_length = _FIELD_WEIGHTS[field]
        weight /= 1 - _BM25_B + _BM25_B * max(1, len(words) / usual_length)
        words += adjacent_compounds(words) if field == "name" else mixed_case_words(text)
        # A term counts once in each field, so that repeating a word only dilutes it.
        for term in dict.fromkeys(map(stem, words)):
            counts[term] += weight
    name_terms = tuple(map(stem, tokenize(fields.name)))
    weights = array("f", (count / (count + _BM25_K1) for count in counts.values()))
    return TermVector(fields.name, fields.server, name_terms, tuple(map(sys.intern, counts)), weights)


def _vectors_yielding_gil(documents: Sequence[SearchDocument]) -> Iterator[TermVector]:
    """Yield the term vectors, releasing the GIL often.

    Otherwise the event loop waits 5 ms for it after each system call.
    """
    terms = 0
    for vector in map(term_vector_of, documents):
        yield vector
        terms += len(vector.terms)
        if terms >= _TERMS_PER_YIELD:
            terms = 0
            time.sleep(0)


def _full_name(vector: TermVector) -> str:
    return f"{vector.server}__{vector.name}"
