"""Ranking of tools by embedding similarity and by words together."""

from collections.abc import Sequence, Set

import numpy as np

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument, extract_fields
from tidegate.catalog.search.model import EmbeddingModel, Vector
from tidegate.catalog.search.query import MAX_QUERY_LENGTH
from tidegate.catalog.search.tokens import split_identifiers
from tidegate.catalog.search.vector_cache import VectorCache

_LEXICAL_WEIGHT = 0.2
_MIN_SIMILARITY = 0.1
# This is part of the cache's key, so raise it with any change to `_embedding_text`.
_TEXT_VERSION = 1


class HybridIndex:
    """An index that adds a share of each tool's lexical score to its cosine similarity with the query."""

    def __init__(
        self, documents: Sequence[SearchDocument], lexical: LexicalIndex, model: EmbeddingModel, cache: VectorCache
    ) -> None:
        self._lexical = lexical
        self._model = model
        vectors = np.array(embed_documents(documents, model, cache), np.float32)
        self._vectors = vectors.reshape(len(documents), model.dimensions)

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]:
        """Search as `LexicalIndex.search` does. This runs the model, so call it in a thread."""
        query = query[:MAX_QUERY_LENGTH]
        lexical_scores = self._lexical.scores(query, hidden)
        scores = {}
        if any(map(str.isalnum, query)):
            # Unlike BLAS, einsum rounds a row the same at any position, so hidden rows cannot affect a score.
            similarities = np.einsum("ij,j->i", self._vectors, self._model.embed(query))
            best = max(lexical_scores.values(), default=1)
            scores = {
                position: similarity + _LEXICAL_WEIGHT * lexical_scores.get(position, 0) / best
                for position, similarity in enumerate(similarities.tolist())
                if position in lexical_scores or (similarity >= _MIN_SIMILARITY and position not in hidden)
            }
        return self._lexical.top_results(query, scores, limit, hidden)


def embed_documents(documents: Sequence[SearchDocument], model: EmbeddingModel, cache: VectorCache) -> list[Vector]:
    """Return each document's vector, computing and caching those that the cache lacks."""
    keys = [f"{model.fingerprint}-{_TEXT_VERSION}-{document.digest}" for document in documents]
    cached = cache.read(keys)
    missing = {key: document for key, document in zip(keys, documents, strict=True) if key not in cached}
    new = {key: model.embed(_embedding_text(document)).tobytes() for key, document in missing.items()}
    if new:
        cache.write(new)
    cached |= new
    return [np.frombuffer(cached[key], np.float32) for key in keys]


def _embedding_text(document: SearchDocument) -> str:
    """Return the text to embed. The most telling parts come first, since the model reads only the beginning."""
    fields = extract_fields(document)
    heading = split_identifiers(f"{fields.server} {fields.name} {fields.title}")
    rest = (fields.summary + fields.details, split_identifiers(fields.parameters), fields.about_server)
    return f"{heading}: {' '.join(rest)}"
