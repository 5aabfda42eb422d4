"""The Servers pages: each server and tool, with the forms to reload, restart and review definitions."""

import asyncio
import shlex
from itertools import islice

from tidegate.admin.actions.pins_and_labels import decide_reviews
from tidegate.admin.console.listings import ServerView, server_view, server_views
from tidegate.admin.console.page_context import PAGE_SIZE, PageContext, not_found
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.review import PinReview
from tidegate.config.guard import GuardMode
from tidegate.core.errors import UserError
from tidegate.diagnostics.lint import lint_tool

MAX_REVIEWS_SHOWN = 20
MAX_OUTPUT_LINES = 200

_OTHER_LISTS = {"Prompts": ListKind.PROMPTS, "Resources": ListKind.RESOURCES, "Templates": ListKind.TEMPLATES}


async def show(ctx: PageContext, name: str) -> None:
    if not name:
        return await _show_all(ctx)
    view = server_view(ctx, name)
    return await (_show_tool if "tool" in ctx.query else _show_server)(ctx, view)


async def handle_post(ctx: PageContext, name: str) -> None:
    ctx.require_admin()
    action, user = ctx.form["do"], ctx.session_user.user
    if action == "reload" and ctx.reload:
        await ctx.reload(user)
        return await ctx.redirect("servers", done="reloaded")
    view = server_view(ctx, name)
    if action == "restart":
        await ctx.runtime.reloader.restart(name, user)
        return await ctx.redirect("servers", name, done="restarted")
    if action not in ("accept", "dismiss"):
        raise not_found("There is no such action.")
    await _accept_or_dismiss(ctx, view, ctx.form["digests"].split(), accepts=action == "accept")
    is_locked = view.server.config.locked is not None
    done = "dismissed" if action == "dismiss" else "locked" if is_locked else "accepted"
    return await ctx.redirect("servers", name, done=done)


async def _show_all(ctx: PageContext) -> None:
    views = server_views(ctx)
    if "q" in ctx.query:
        tools = (tool for view in views for tool in view.tools)
        found = [tool for tool in tools if ctx.matches_search(tool.subject, tool.definition.get("description"))]
        return await ctx.render("servers", servers=views, tools=ctx.paginate(found))
    return await ctx.render("servers", servers=views, tools=None)


async def _show_server(ctx: PageContext, view: ServerView) -> None:
    server = view.server
    tools = [tool for tool in view.tools if ctx.matches_search(tool.name, tool.definition.get("description"))]
    await ctx.render(
        "server",
        server=view,
        tools=ctx.paginate(tools),
        others={title: items for title, kind in _OTHER_LISTS.items() if (items := view.items(kind))},
        others_shown=PAGE_SIZE,
        instructions=view.listing_upstream.catalogs.instructions().raw,
        health=server.health() if ctx.is_admin else None,
        address=server.connector.display_name,
        is_remote=not server.connector.owns_process,
        output=view.shown.output_tail.lines(MAX_OUTPUT_LINES),
        reviews=await _pending_reviews(ctx, view),
    )


async def _show_tool(ctx: PageContext, view: ServerView) -> None:
    tool = next((tool for tool in view.tools if tool.name == ctx.query["tool"]), None)
    if tool is None:
        raise not_found("The server has no such tool.")
    is_linted = ctx.is_admin and not tool.source  # Lint quotes the raw definition, which is for admins only.
    await ctx.render(
        "tool",
        server=view,
        tool=tool,
        advice=await asyncio.to_thread(lint_tool, tool.pin.raw) if is_linted else [],
        is_strict=ctx.runtime.config.guard.mode is GuardMode.STRICT,
        set_command=f"tidegate labels set {shlex.quote(str(tool.subject))} --effect EFFECT",
        is_usable=tool in view.usable_tools,
        is_blocked=ctx.runtime.blocks.blocks_subject(tool.subject),
        reviews=await _pending_reviews(ctx, view, name=(tool.source or tool).name),
    )


async def _pending_reviews(
    ctx: PageContext, view: ServerView, name: str | None = None, digests: list[str] | None = None
) -> list[PinReview]:
    named = ((key, old) for key, old in view.unreviewed.items() if name in (None, key[1]))
    chosen = ((key, old) for key, old in named if digests is None or key[2] in digests)
    selected, pins = dict(islice(chosen, MAX_REVIEWS_SHOWN)), ctx.runtime.pins
    return await pins.load_reviews(view.server.config, selected) if selected else []


async def _accept_or_dismiss(ctx: PageContext, view: ServerView, digests: list[str], *, accepts: bool) -> None:
    """Decide on definitions by digest, so that only the text that the page showed is accepted."""
    if not (reviews := await _pending_reviews(ctx, view, digests=digests[:MAX_REVIEWS_SHOWN])):
        raise UserError("That definition no longer waits. It may have changed again.")
    await decide_reviews(ctx.admin, reviews, accept=accepts)
