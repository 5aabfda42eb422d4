"""The servers and their lists, limited to what the signed-in user may see."""

from collections.abc import Sequence
from functools import cached_property

from tidegate.admin.console.page_context import PageContext, not_found
from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.review import PendingReviews
from tidegate.upstream.upstream import Upstream


class ServerView:
    """One server as one user sees it. It reads only memory: nothing but `fetch_tools` can start a process."""

    def __init__(self, ctx: PageContext, server: Upstream) -> None:
        self.server = server
        self.shown = server.shown()
        self.name, self.state = server.name, self.shown.status.state
        self.is_blocked = ctx.runtime.blocks.blocks_server(server.name)
        self.problem = self.shown.status.problem if ctx.is_admin and self.state == "failed" else None
        self.unreviewed: PendingReviews = self.shown.catalog_builder.pending_reviews() if ctx.is_admin else {}
        self._ctx = ctx
        self._caller_upstream = server.for_caller(ctx.caller)
        self.listing_upstream = self._caller_upstream if self.shown is server else self.shown
        self.tools = self.items(ListKind.TOOLS)

    async def fetch_tools(self) -> "ServerView":
        """Return a view with the tools that this user's call would find, which can differ by client and by process."""
        ctx, access = self._ctx, self._ctx.runtime.snapshot.access
        if self._caller_upstream.status.state in ("ready", "idle") and access.can_access_server(ctx.caller, self.name):
            await self._caller_upstream.catalogs.get(ctx.caller, ListKind.TOOLS)
        return ServerView(ctx, self.server)

    def items(self, kind: ListKind) -> Sequence[CatalogEntry]:
        ctx, access = self._ctx, self._ctx.runtime.snapshot.access
        items = self.listing_upstream.catalogs.cached(ctx.caller, kind).by_name.values()
        if ctx.is_admin or access.is_unrestricted(ctx.caller):
            return list(items)
        return [item for item in items if access.can_see(ctx.caller, item.subject)]

    @cached_property
    def usable_tools(self) -> Sequence[CatalogEntry]:
        """The tools that the user may call. An administrator sees more than these."""
        caller, access = self._ctx.caller, self._ctx.runtime.snapshot.access
        if access.is_unrestricted(caller):
            return self.tools
        return [tool for tool in self.tools if access.can_see(caller, tool.subject)]

    @property
    def process_count(self) -> int:
        return sum(len(upstream.pool) for upstream in self.server.with_copies())

    @cached_property
    def tokens(self) -> int:
        return sum(tool.tokens for tool in self.tools)


def server_views(ctx: PageContext) -> list[ServerView]:
    return [ServerView(ctx, server) for server in _visible_servers(ctx)]


def server_view(ctx: PageContext, name: str) -> ServerView:
    for server in _visible_servers(ctx):
        if server.name == name:
            return ServerView(ctx, server)
    raise not_found("There is no such server.")


def _visible_servers(ctx: PageContext) -> Sequence[Upstream]:
    if ctx.is_admin:
        return list(ctx.runtime.upstreams.servers.values())
    return ctx.runtime.snapshot.router.servers_for(ctx.caller)
