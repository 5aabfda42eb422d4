"""Ranks tools by the words that they share with a query."""

import heapq
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from tidegate.catalog.search.bm25 import TermVector, term_vector_of
from tidegate.catalog.search.document import SearchDocument
from tidegate.catalog.search.query import MAX_QUERY_LENGTH, QueryTerm, parse_query, synonyms_of
from tidegate.catalog.search.spelling import TrigramIndex

_WHOLE_NAME_BONUS = 0.4
_TERMS_PER_YIELD = 200


class _Postings:
    """The documents that have one term."""

    __slots__ = ("positions", "weights")

    def __init__(self) -> None:
        self.positions = array("I")
        self.weights = array("f")


class LexicalIndex:
    """Immutable. Building one takes a while: do it in a thread."""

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
        """The positions of the documents that match, best first, as if `hidden` did not exist."""
        return self.top_results(query, self.scores(query, hidden), limit, hidden)

    def top_results(self, query: str, scores: dict[int, float], limit: int, hidden: Set[int]) -> list[int]:
        """The tools that the query names, then those that score most. Ties keep their order."""
        name = query[:MAX_QUERY_LENGTH].strip(" \t\r\n`'\"")
        named = [position for position in self._by_name.get(name.casefold(), ()) if name and position not in hidden]
        named.sort(
            key=lambda position: (
                # One server's tool may be called what another's is with its prefix.
                _full_name(self._vectors[position]) != name,
                self._vectors[position].name != name,
                -scores.get(position, 0),
            )
        )
        others = heapq.nlargest(limit, sorted(scores), key=scores.__getitem__)
        return list(dict.fromkeys(named + others))[: max(limit, 0)]

    def scores(self, query: str, hidden: Set[int]) -> dict[int, float]:
        hidden = frozenset(hidden)
        totals = [0.0] * len(self._vectors)
        matched: dict[str, float] = {}
        for text, term in parse_query(query).items():
            forms = self._expand_term(text, term, hidden)
            for position, score in self._score_term(text, forms, hidden).items():
                totals[position] += term.weight * score
            for form, similarity in forms.items():
                matched[form] = max(similarity, matched.get(form, 0))
        # Of `get_issue` and `get_issue_comments`, prefer the one with nothing left unasked for.
        for position, share in self._name_coverage(matched).items():
            totals[position] *= 1 + _WHOLE_NAME_BONUS * share
        return {at: total for at, total in enumerate(totals) if total and at not in hidden}

    def _expand_term(self, text: str, term: QueryTerm, hidden: frozenset[int]) -> dict[str, float]:
        """What may stand for a term in a document, and how much each counts."""
        forms = {}
        if term.is_explicit:
            forms = self._trigrams.partial_matches(text)
            if not self._document_frequency(text, hidden):
                forms |= self._trigrams.fuzzy_matches(text)
        return forms | synonyms_of(text) | {text: 1}

    def _score_term(self, text: str, forms: dict[str, float], hidden: frozenset[int]) -> dict[int, float]:
        """Each document's score for the best of the forms that it has."""
        visible = max(len(self._vectors) - len(hidden), 1)
        own_frequency = self._document_frequency(text, hidden)
        best: dict[int, float] = {}
        for form, similarity in forms.items():
            if not (frequency := self._document_frequency(form, hidden)):
                continue
            # A rare stand-in says no more than the common word that was asked for.
            weight = similarity * math.log((visible + 1) / (max(frequency, own_frequency) + 0.5))
            postings = self._postings[form]
            for position, term_weight in zip(postings.positions, postings.weights, strict=True):
                if (score := weight * term_weight) > best.get(position, 0):
                    best[position] = score
        return best

    def _name_coverage(self, matched: dict[str, float]) -> dict[int, float]:
        shares: dict[int, float] = {}
        # Sorted, since the order of the forms follows the hidden documents too, and sums round.
        for form, similarity in sorted(matched.items()):
            for position in self._by_name_term.get(form, ()):
                shares[position] = shares.get(position, 0) + similarity / len(self._vectors[position].name_terms)
        return shares

    def _document_frequency(self, term: str, hidden: frozenset[int]) -> int:
        """How many visible documents have the term."""
        if (postings := self._postings.get(term)) is None:
            return 0
        hidden_count = len(hidden.intersection(postings.positions)) if hidden else 0
        return len(postings.positions) - hidden_count


def _vectors_yielding_gil(documents: Sequence[SearchDocument]) -> Iterator[TermVector]:
    """Offers the GIL often: else an event loop waits 5 ms for it after each system call."""
    terms = 0
    for vector in map(term_vector_of, documents):
        yield vector
        terms += len(vector.terms)
        if terms >= _TERMS_PER_YIELD:
            terms = 0
            time.sleep(0)


def _full_name(vector: TermVector) -> str:
    return f"{vector.server}__{vector.name}"
