"""The entry point to the `embeddings` extra, whose libraries are loaded only when it is used."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument
from tidegate.catalog.search.vector_cache import VectorCache
from tidegate.core.errors import UserError


class SearchIndex(Protocol):
    """What the lexical and the hybrid index have in common."""

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]: ...


class Embedder:
    """Builds indexes that also rank by meaning. Threads may share one.

    Every method blocks, and so does searching one of its indexes.
    """

    def __init__(self, model: str, cache: Path) -> None:
        """Load `model`, which is a hub name or a folder. The `cache` folder is created when it is needed."""
        try:
            from tidegate.catalog.search.model import EmbeddingModel  # Needs the extra.
        except ImportError:
            remedy = "Install tidegate[embeddings], or remove the setting to rank by words alone."
            raise UserError(f"search.embeddings needs an extra. {remedy}") from None
        self._model = EmbeddingModel(model)
        self._cache = VectorCache(cache)

    def build_index(self, documents: Sequence[SearchDocument], lexical: LexicalIndex) -> SearchIndex:
        """Build a hybrid index. `lexical` must be the index of the same documents."""
        from tidegate.catalog.search.hybrid import HybridIndex  # Needs the extra.

        return HybridIndex(documents, lexical, self._model, self._cache)

    def warm_cache(self, documents: Sequence[SearchDocument]) -> None:
        """Compute and store the documents' vectors, so that a long build can be done in parts."""
        from tidegate.catalog.search.hybrid import embed_documents  # Needs the extra.

        embed_documents(documents, self._model, self._cache)
