"""Builds and caches the search indexes of the servers' tool lists, in threads."""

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

log = logging.getLogger(__name__)

MAX_CACHED_INDEXES = 8
EMBEDDINGS_TIMEOUT = 5.0
"""Seconds to wait for embeddings. After that, searches rank by keywords until the embeddings are ready."""

_BATCH_SIZE = 64


class _ServerTools(NamedTuple):
    server: str
    description: str
    catalog: Catalog


class ToolIndex:
    """A search index over one version of every server's tools."""

    def __init__(self, servers: Sequence[_ServerTools]) -> None:
        self.tool_keys: list[tuple[str, str]] = []
        """Each document's server and public name."""
        self.documents: list[SearchDocument] = []
        self._by_public_name: dict[str, list[int]] = {}
        for server, description, catalog in servers:
            for name, entry in catalog.by_public_name.items():
                digest = sha256(encode([server, description, entry.definition])).hexdigest()
                self._by_public_name.setdefault(name, []).append(len(self.tool_keys))
                self.tool_keys.append((server, name))
                self.documents.append(SearchDocument(digest, server, description, entry.definition))
        self.keyword_index = LexicalIndex(self.documents)
        self.hybrid_index: SearchIndex | None = None

    async def search(self, query: str, limit: int, hidden: Set[int]) -> list[int]:
        """Return the positions of the best tools that are not `hidden`. A tool with exactly that name comes first."""
        ranking = self.hybrid_index or self.keyword_index
        found = await asyncio.to_thread(ranking.search, query, limit, hidden)
        named = [at for at in self._by_public_name.get(query.strip(), ()) if at not in hidden]
        return list(dict.fromkeys(named + found))[:limit]


class ToolIndexCache:
    """The indexes of the latest lists. Each is built once."""

    def __init__(self, background: TaskSet, data: Path) -> None:
        self._embeddings_dir = data / "embeddings"
        self._background = background
        self._snapshot: Snapshot | None = None
        self._cache: dict[object, asyncio.Task[ToolIndex]] = {}
        self._build_lock, self._embed_lock = asyncio.Lock(), asyncio.Lock()
        self._loaded: tuple[str, Embedder] | None = None

    def get(self, snapshot: Snapshot, caller: Caller) -> asyncio.Task[ToolIndex]:
        """Return the task that builds the index. It covers every server, so callers with different access share it."""
        if snapshot is not self._snapshot:
            self._snapshot, self._cache = snapshot, {}
        servers = []
        for name, shared in snapshot.servers.items():
            server = shared.for_caller(caller)
            description = f"{server.status.description}\n{server.catalogs.instructions(caller.traits).raw or ''}"
            servers.append(_ServerTools(name, description, server.catalogs.cached(caller, ListKind.TOOLS)))
        key = tuple((tools.description, tools.catalog.fingerprint) for tools in servers)
        index = self._cache.get(key) or self._background.spawn(self._build(servers, snapshot.config.embeddings))
        lru_put(self._cache, key, index, MAX_CACHED_INDEXES)
        return index

    async def _build(self, servers: Sequence[_ServerTools], model: str | None) -> ToolIndex:
        async with self._build_lock:  # One at a time, as each thread takes CPU time from calls.
            tool_index = await asyncio.to_thread(ToolIndex, servers)
        if model:
            embedding = self._background.spawn(self._embed(tool_index, model))
            await asyncio.wait([embedding], timeout=EMBEDDINGS_TIMEOUT)
        return tool_index

    async def _embed(self, tool_index: ToolIndex, model: str) -> None:
        """Give the index its ranking by meaning. The model is loaded at its first use."""
        async with self._embed_lock:
            if not self._loaded or self._loaded[0] != model:
                try:
                    self._loaded = model, await asyncio.to_thread(Embedder, model, self._embeddings_dir)
                except UserError as error:
                    log.error("Tools are ranked by words alone. %s", error)
                    return
            embedder, documents = self._loaded[1], tool_index.documents
            # In small batches: a shutdown has to wait for the thread, and another process may embed some meanwhile.
            for start in range(0, len(documents), _BATCH_SIZE):
                await asyncio.to_thread(embedder.warm_cache, documents[start : start + _BATCH_SIZE])
            tool_index.hybrid_index = await asyncio.to_thread(embedder.build_index, documents, tool_index.keyword_index)
