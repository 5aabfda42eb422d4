"""The door to the `embeddings` extra, whose libraries load only when it is used."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument
from tidegate.core.errors import UserError


class SearchIndex(Protocol):
    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]: ...


class Embedder:
    """Everything here blocks, the search of its indexes too. Threads may share one."""

    def __init__(self, model: str, cache: Path) -> None:
        """`model` is a hub name or a folder. `cache` is a folder, made when it is needed."""
        try:
            from tidegate.catalog.search.model import EmbeddingModel
        except ImportError:
            raise UserError(
                "search.embeddings needs an extra. Install tidegate[embeddings], "
                "or remove the setting to rank by words alone."
            ) from None
        self._model = EmbeddingModel(model)
        self._cache = cache

    def build_index(self, documents: Sequence[SearchDocument], lexical: LexicalIndex) -> SearchIndex:
        """`lexical` is the index of the same documents."""
        from tidegate.catalog.search.hybrid import HybridIndex
        from tidegate.catalog.search.vector_cache import VectorCache

        return HybridIndex(documents, lexical, self._model, VectorCache(self._cache))

    def warm_cache(self, documents: Sequence[SearchDocument]) -> None:
        """Makes and stores their vectors, so that a long build can be done in parts."""
        from tidegate.catalog.search.hybrid import embed_documents
        from tidegate.catalog.search.vector_cache import VectorCache

        embed_documents(documents, self._model, VectorCache(self._cache))
