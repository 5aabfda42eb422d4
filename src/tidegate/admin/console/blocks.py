"""Handles the Block and Unblock buttons, which are on several pages."""

from tidegate.admin.actions.blocks import block, unblock
from tidegate.admin.console.page_context import PageContext
from tidegate.core.errors import UserError
from tidegate.security.guards.access import BLOCK_KINDS, BlockList, block_target

_MAX_TARGET_CHARS = 2_000


async def handle_post(ctx: PageContext, subpath: str) -> None:
    ctx.require_admin()
    kind, _, name = ctx.form["target"].partition(":")
    if kind not in BLOCK_KINDS or not name or not name.isprintable() or len(name) > _MAX_TARGET_CHARS:
        raise UserError("That cannot be blocked.")
    target = block_target(kind, name)
    if ctx.form["do"] == "unblock":
        await unblock(ctx.admin, target)
        return await ctx.redirect("people", "blocks", done="unblocked")
    (only_this_block := BlockList()).replace([target])
    if only_this_block.blocks_principal(ctx.session_user.principal):
        raise UserError("That would shut you out of the console. Use `tidegate block`.")
    await block(ctx.admin, target)
    return await ctx.redirect("people", "blocks", done="blocked")
