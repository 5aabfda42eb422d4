"""Searches the tools that one caller may use, in an index that all callers with the same lists share."""

import asyncio
import logging
import weakref
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from tidegate.catalog.catalog import Catalog, CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.search import Embedder, LexicalIndex, SearchDocument, SearchIndex
from tidegate.core import clock
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.lru import lru_put
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import encode
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.manager import UpstreamManager
from tidegate.upstream.upstream import Upstream

RELIST_TIMEOUT = 0.5
"""Seconds for which a search waits for a list that is known to be changing."""
LARGE_RELIST_INTERVAL = 10.0
"""Seconds between two listings of a large catalog, where listing costs much more than a search does."""
LARGE_TOOL_COUNT, LARGE_SERVER_COUNT = 1_000, 30

_MAX_CACHED_CALLERS = 64

log = logging.getLogger(__name__)

MAX_CACHED_INDEXES = 8
EMBEDDINGS_TIMEOUT = 5.0
"""Seconds to wait for embeddings. After that, searches rank by keywords until the embeddings are ready."""

_BATCH_SIZE = 64


class ToolMatch(NamedTuple):
    server: Upstream
    tool: CatalogEntry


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


class _CallerView(NamedTuple):
    """The part of an index that one caller may find. It is cached, since working it out visits every tool."""

    cache_key: object
    """Everything that the view depends on."""
    index_ref: weakref.ref[ToolIndex]
    hidden: frozenset[int]
    catalogs: Mapping[str, tuple[Upstream, Catalog]]

    @property
    def is_large(self) -> bool:
        tools = (len(catalog.by_name) for _, catalog in self.catalogs.values())
        return len(self.catalogs) > LARGE_SERVER_COUNT or sum(tools) > LARGE_TOOL_COUNT

    def is_outdated(self, caller: Caller) -> bool:
        """Whether a list has changed, as it also does when the caller's own instance of a server starts or stops."""
        return any(
            server.for_caller(caller).catalogs.cached(caller, ListKind.TOOLS) is not catalog
            for server, catalog in self.catalogs.values()
        )


class _CallerCache:
    listed_at: float | None = None
    view: _CallerView | None = None

    @property
    def needs_relist(self) -> bool:
        is_old = clock.monotonic() > (self.listed_at or 0) + LARGE_RELIST_INTERVAL
        return is_old or not (self.view and self.view.is_large)

    def mark_listed(self, caller: Caller) -> None:
        self.listed_at = clock.monotonic()
        if self.view and self.view.is_outdated(caller):
            self.view = None


class ToolSearcher:
    """Keeps each caller's lists fresh enough, and searches them."""

    def __init__(self, upstreams: UpstreamManager, background: TaskSet) -> None:
        self._background = background
        self._indexes = ToolIndexCache(background, upstreams.data_dir)
        self._notification_hub = upstreams.notification_hub
        self._cache_for = lru_cache(_MAX_CACHED_CALLERS)(lambda caller: _CallerCache())

    def on_listed(self, snapshot: Snapshot, caller: Caller) -> None:
        """Note that the caller's lists are fresh, and start to index them, since a search is likely to follow."""
        self._cache_for(caller).mark_listed(caller)
        self._indexes.get(snapshot, caller)

    async def search(self, snapshot: Snapshot, caller: Caller, query: str, limit: int) -> list[ToolMatch]:
        """Return the best matches among the tools that the caller may use."""
        cache = self._cache_for(caller)
        if cache.listed_at is None:
            await snapshot.merged_catalog.fetch_catalogs(caller, ListKind.TOOLS)
            self.on_listed(snapshot, caller)
        elif cache.needs_relist:
            listing = self._background.spawn(snapshot.merged_catalog.fetch_catalogs(caller, ListKind.TOOLS))
            await asyncio.wait([listing], timeout=RELIST_TIMEOUT)
            cache.mark_listed(caller)
        cache_key = (id(snapshot), self._notification_hub.generation, snapshot.access.cache_key_for(caller))
        view = cache.view
        if not (view and view.cache_key == cache_key and (tool_index := view.index_ref())):
            tool_index, view = await self._build_view(snapshot, caller, cache_key)
            cache.view = view
        found = []
        for position in await tool_index.search(query, limit, view.hidden):
            server_name, name = tool_index.tool_keys[position]
            server, catalog = view.catalogs[server_name]
            found.append(ToolMatch(server, catalog.by_public_name[name]))
        # Access is checked again, since a tool may have been blocked during the search.
        return [match for match in found if snapshot.access.can_see(caller, match.tool.subject)]

    async def _build_view(self, snapshot: Snapshot, caller: Caller, cache_key: object) -> tuple[ToolIndex, _CallerView]:
        servers = snapshot.router.servers_for(caller)
        catalogs = {server: server.for_caller(caller).catalogs.cached(caller, ListKind.TOOLS) for server in servers}
        tool_index = await asyncio.shield(self._indexes.get(snapshot, caller))
        tools = snapshot.merged_catalog.merge(caller, ListKind.TOOLS, catalogs)
        usable = {(tool.subject.server, tool.public_name) for tool in tools}
        hidden = frozenset(at for at, tool_key in enumerate(tool_index.tool_keys) if tool_key not in usable)
        by_name = {server.name: (server, catalogs[server]) for server in servers}
        return tool_index, _CallerView(cache_key, weakref.ref(tool_index), hidden, by_name)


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
