"""The embedding model that the config names: loaded at its first use, and run in threads.

The indexes of the latest lists. Each is built once, in a thread.
"""

import asyncio
import logging
from collections.abc import Sequence, Set
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from tidegate.catalog.catalog import Catalog
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.search import Embedder, LexicalIndex, SearchDocument, SearchIndex
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.lru import lru_put
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import encode
from tidegate.pipeline.snapshot import Snapshot

MAX_CACHED_INDEXES = 8
EMBEDDINGS_TIMEOUT = 5.0
"""Seconds, after which searches go by words until the vectors are there."""


class _ServerTools(NamedTuple):
    server: str
    description: str
    catalog: Catalog


class ToolIndex:
    def __init__(self, servers: Sequence[_ServerTools]) -> None:
        self.tool_keys: list[tuple[str, str]] = []
        """Each document's server and public name."""
        self.documents: list[SearchDocument] = []
        self._by_public_name: dict[str, list[int]] = {}
        for server, description, catalog in servers:
            for name, item in catalog.by_public_name.items():
                digest = sha256(encode([server, description, item.definition])).hexdigest()
                self._by_public_name.setdefault(name, []).append(len(self.tool_keys))
                self.tool_keys.append((server, name))
                self.documents.append(SearchDocument(digest, server, description, item.definition))
        self.keyword_index = LexicalIndex(self.documents)
        self.hybrid_index: SearchIndex | None = None

    async def search(self, query: str, limit: int, hidden: Set[int]) -> list[int]:
        ranking = self.hybrid_index or self.keyword_index
        found = await asyncio.to_thread(ranking.search, query, limit, hidden)
        named = [at for at in self._by_public_name.get(query.strip(), ()) if at not in hidden]
        return list(dict.fromkeys(named + found))[:limit]


class ToolIndexCache:
    def __init__(self, background: TaskSet, data: Path) -> None:
        self._embeddings = EmbeddingRanker(data / "embeddings")
        self._background = background
        self._snapshot: Snapshot | None = None
        self._cache: dict[object, asyncio.Task[ToolIndex]] = {}
        self._build_lock = asyncio.Lock()

    def get(self, snapshot: Snapshot, caller: Caller) -> asyncio.Task[ToolIndex]:
        """Of every server, so that callers who may use different ones can share it."""
        if snapshot is not self._snapshot:
            self._snapshot, self._cache = snapshot, {}
        servers = []
        for name, shared in snapshot.servers.items():
            server = shared.for_caller(caller)
            description = f"{server.status.description}\n{server.catalogs.instructions(caller.traits).raw or ''}"
            servers.append(_ServerTools(name, description, server.catalogs.cached(caller, ListKind.TOOLS)))
        key = tuple((one.description, one.catalog.fingerprint) for one in servers)
        index = self._cache.get(key) or self._background.spawn(self._build(servers, snapshot.config.embeddings))
        lru_put(self._cache, key, index, MAX_CACHED_INDEXES)
        return index

    async def _build(self, servers: Sequence[_ServerTools], model: str | None) -> ToolIndex:
        async with self._build_lock:  # Each further thread would take more of the calls' time.
            tool_index = await asyncio.to_thread(ToolIndex, servers)
        if model:
            embedding = self._background.spawn(self._embed(tool_index, model))
            await asyncio.wait([embedding], timeout=EMBEDDINGS_TIMEOUT)
        return tool_index

    async def _embed(self, tool_index: ToolIndex, model: str) -> None:
        tool_index.hybrid_index = await self._embeddings.build_ranking(
            model, tool_index.documents, tool_index.keyword_index
        )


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
