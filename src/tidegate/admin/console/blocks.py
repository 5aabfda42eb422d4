"""The buttons, on several pages, that block and unblock."""

from tidegate.admin.console.page_context import PageContext
from tidegate.core.errors import UserError
from tidegate.security.guards.access import BLOCK_KINDS, BlockList, block_target
from tidegate.security.guards.block_store import delete_block, put_block

_MAX_TARGET_CHARS = 2_000


async def handle_post(ctx: PageContext, subpath: str) -> None:
    ctx.require_admin()
    kind, _, name = ctx.form["target"].partition(":")
    if kind not in BLOCK_KINDS or not name or not name.isprintable() or len(name) > _MAX_TARGET_CHARS:
        raise UserError("That cannot be blocked.")
    target, database = block_target(kind, name), ctx.runtime.database
    if ctx.form["do"] == "unblock":
        await ctx.record("unblock", target=target)
        async with database.write() as connection:
            await delete_block(connection, target)
        return await ctx.redirect("people", "blocks", done="unblocked")
    (only_this_block := BlockList()).replace([target])
    if only_this_block.blocks_principal(ctx.session_user.principal):
        raise UserError("That would shut you out of the console. Use `tidegate block`.")
    async with database.write() as connection:
        await put_block(connection, target, None)
    ctx.runtime.record_later("block", ctx.session_user.user, target=target)
    return await ctx.redirect("people", "blocks", done="blocked")
