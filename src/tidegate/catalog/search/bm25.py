"""How strongly a tool is about each of its words: BM25F, as far as no other tool enters into it."""

import sys
import threading
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tidegate.catalog.search.document import SearchDocument, SearchFields, extract_fields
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


class TermVector(NamedTuple):
    name: str
    server: str
    name_terms: tuple[str, ...]
    terms: tuple[str, ...]
    weights: Sequence[float]
    """One for each term, between 0 and 1."""


class _TermVectorCache:
    """Keeps the most recently used, so that a new index analyses only the tools that changed."""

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
    # An empty profile takes about as much memory as 20 terms do.
    return 20 + len(vector.terms)


def _analyse(fields: SearchFields) -> TermVector:
    counts: defaultdict[str, float] = defaultdict(float)
    for field, text in fields._asdict().items():
        words = tokenize(text)
        weight, usual_length = _FIELD_WEIGHTS[field]
        weight /= 1 - _BM25_B + _BM25_B * max(1, len(words) / usual_length)
        words += adjacent_compounds(words) if field == "name" else mixed_case_words(text)
        # Once a field, so that repeating a word only dilutes it.
        for term in dict.fromkeys(map(stem, words)):
            counts[term] += weight
    return TermVector(
        name=fields.name,
        server=fields.server,
        name_terms=tuple(map(stem, tokenize(fields.name))),
        terms=tuple(map(sys.intern, counts)),
        weights=array("f", (count / (count + _BM25_K1) for count in counts.values())),
    )
