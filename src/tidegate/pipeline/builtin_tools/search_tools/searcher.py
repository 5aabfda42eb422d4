"""Searches the tools that one caller may use, in an index that all callers with the same lists share."""

import asyncio
import time
import weakref
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tidegate.catalog.catalog import Catalog, CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.core.call import Caller
from tidegate.core.tasks import TaskSet
from tidegate.pipeline.builtin_tools.search_tools.indexes import ToolIndex, ToolIndexCache
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.manager import UpstreamManager
from tidegate.upstream.upstream import Upstream

RELIST_TIMEOUT = 0.5
"""Seconds for which a search waits for a list that is known to be changing."""
LARGE_RELIST_INTERVAL = 10.0
"""Seconds between two listings of a large catalog, where listing costs much more than a search does."""
LARGE_TOOL_COUNT, LARGE_SERVER_COUNT = 1_000, 30

_MAX_CACHED_CALLERS = 64


class ToolMatch(NamedTuple):
    server: Upstream
    tool: CatalogEntry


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
        is_old = time.monotonic() > (self.listed_at or 0) + LARGE_RELIST_INTERVAL
        return is_old or not (self.view and self.view.is_large)

    def mark_listed(self, caller: Caller) -> None:
        self.listed_at = time.monotonic()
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
