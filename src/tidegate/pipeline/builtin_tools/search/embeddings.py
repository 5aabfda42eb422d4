"""The embedding model that the config names: loaded at its first use, and run in threads."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from tidegate.catalog.search import Embedder, LexicalIndex, SearchDocument, SearchIndex
from tidegate.core.errors import UserError

log = logging.getLogger(__name__)

_BATCH_SIZE = 64


class EmbeddingRanker:
    def __init__(self, cache_dir: Path) -> None:
        self._cache_dir = cache_dir
        self._loaded: tuple[str, Embedder] | None = None
        self._lock = asyncio.Lock()

    async def build_ranking(
        self, model: str, documents: Sequence[SearchDocument], keyword_index: LexicalIndex
    ) -> SearchIndex | None:
        async with self._lock:
            if not self._loaded or self._loaded[0] != model:
                try:
                    self._loaded = model, await asyncio.to_thread(Embedder, model, self._cache_dir)
                except UserError as error:
                    log.error("Tools are ranked by words alone. %s", error)
                    return None
            embedder = self._loaded[1]
            # In parts: a stop waits for the thread, and another process's work is picked up.
            for start in range(0, len(documents), _BATCH_SIZE):
                await asyncio.to_thread(embedder.warm_cache, documents[start : start + _BATCH_SIZE])
            return await asyncio.to_thread(embedder.build_index, documents, keyword_index)
