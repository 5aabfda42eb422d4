"""Servers and their tools, and what an administrator can do about them."""

import asyncio
import shlex
from itertools import islice
from pathlib import PurePath
from urllib.parse import urlsplit

from tidegate.catalog.kinds import Kind
from tidegate.catalog.pins.review import Review, settle
from tidegate.config.model import Mode, Remote, ServerConfig
from tidegate.console.listings import Listing, listing_named, listings_for
from tidegate.console.visit import PAGE_SIZE, Visit, not_found
from tidegate.core.errors import UserError
from tidegate.core.text import redacted
from tidegate.lint import lint_tool

REVIEWS_SHOWN = 20
OUTPUT_LINES = 200

_OTHER_LISTS = {"Prompts": Kind.PROMPTS, "Resources": Kind.RESOURCES, "Templates": Kind.TEMPLATES}


async def show(visit: Visit, name: str) -> None:
    if not name:
        return await _show_all(visit)
    listing = listing_named(visit, name)
    return await (_show_tool if "tool" in visit.query else _show_server)(visit, listing)


async def act(visit: Visit, name: str) -> None:
    visit.require_admin()
    deed, user = visit.form["do"], visit.visitor.user
    if deed == "reload" and visit.controls.read_again:
        await visit.controls.read_again(user)
        return await visit.go_to("servers", done="reloaded")
    listing = listing_named(visit, name)
    if deed == "restart":
        await visit.controls.restart(name, user)
        return await visit.go_to("servers", name, done="restarted")
    if deed not in ("accept", "dismiss"):
        raise not_found("There is no such action.")
    await _settle(visit, listing, visit.form["digests"].split(), accepts=deed == "accept")
    is_locked = listing.server.config.locked is not None
    done = "dismissed" if deed == "dismiss" else "locked" if is_locked else "accepted"
    return await visit.go_to("servers", name, done=done)


async def _show_all(visit: Visit) -> None:
    listings = listings_for(visit)
    if "q" in visit.query:
        tools = (tool for listing in listings for tool in listing.tools)
        found = [
            one for one in tools if visit.matches(one.subject, one.definition.get("description"))
        ]
        return await visit.show("servers", servers=listings, tools=visit.paged(found))
    return await visit.show("servers", servers=listings, tools=None)


async def _show_server(visit: Visit, listing: Listing) -> None:
    server = listing.server
    tools = [t for t in listing.tools if visit.matches(t.name, t.definition.get("description"))]
    await visit.show(
        "server",
        server=listing,
        tools=visit.paged(tools),
        others={title: items for title, k in _OTHER_LISTS.items() if (items := listing.items(k))},
        others_shown=PAGE_SIZE,
        instructions=server.of(visit.caller).instructions().raw,
        health=server.health() if visit.is_admin else None,
        address=_address_of(server.config),
        is_remote=isinstance(server.config.address, Remote),
        output=server.dialer.output.lines(OUTPUT_LINES),
        reviews=await _reviews(visit, listing),
    )


async def _show_tool(visit: Visit, listing: Listing) -> None:
    tool = next((one for one in listing.tools if one.name == visit.query["tool"]), None)
    if tool is None:
        raise not_found("The server has no such tool.")
    is_linted = visit.is_admin and not tool.source  # What the server sent is not for everybody.
    await visit.show(
        "tool",
        server=listing,
        tool=tool,
        advice=await asyncio.to_thread(lint_tool, tool.pin.raw) if is_linted else [],
        is_strict=visit.services.pipeline.snapshot.config.guard.mode is Mode.STRICT,
        set_command=f"tidegate labels set {shlex.quote(str(tool.subject))} --effect EFFECT",
        is_usable=tool in listing.usable_tools,
        is_blocked=visit.services.pipeline.blocks.stop_subject(tool.subject),
        reviews=await _reviews(visit, listing, name=(tool.source or tool).name),
    )


async def _reviews(
    visit: Visit, listing: Listing, name: str | None = None, digests: list[str] | None = None
) -> list[Review]:
    chosen = (
        (key, old)
        for key, old in listing.unsettled.items()
        if name in (None, key[1]) and (digests is None or key[2] in digests)
    )
    asked, pins = dict(islice(chosen, REVIEWS_SHOWN)), visit.services.pipeline.fleet.pins
    return await pins.reviews(listing.server.config, asked) if asked else []


async def _settle(visit: Visit, listing: Listing, digests: list[str], *, accepts: bool) -> None:
    """A digest names the very text that was shown."""
    if not (reviews := await _reviews(visit, listing, digests=digests[:REVIEWS_SHOWN])):
        raise UserError("That definition no longer waits. It may have changed again.")
    await settle(visit.services.database, reviews, visit.record, accepts=accepts)


def _address_of(server: ServerConfig) -> str:
    """No more than that: arguments, paths and queries hold secrets that nobody has declared."""
    address = server.address
    if isinstance(address, Remote):
        return redacted(urlsplit(address.url).hostname or "", server.secrets)
    return redacted(PurePath(address.program).name, server.secrets)
