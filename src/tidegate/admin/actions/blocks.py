"""Blocks and unblocks users, keys, clients, servers and tools. A block's target is written `KIND:NAME`."""

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.pins_and_labels import pinned_tools
from tidegate.auth.identity.key_store import find_key
from tidegate.auth.identity.known_users import did_you_mean, known_clients, known_users
from tidegate.config import Config
from tidegate.config.access import parse_patterns
from tidegate.config.model import aliases_by_server
from tidegate.core import globs
from tidegate.core.errors import UserError
from tidegate.core.text import printable
from tidegate.security.guards.access import BLOCK_KINDS, block_target
from tidegate.security.guards.block_store import delete_block, put_block, select_blocks


async def block(admin: AdminContext, target: str, reason: str | None = None) -> None:
    """Cut off a target. A running gateway also ends its calls and streams."""
    async with admin.database.write() as connection:
        await put_block(connection, target, reason and printable(reason))
    admin.record_later("block", target=target, reason=reason)


async def unblock(admin: AdminContext, target: str) -> None:
    if not await is_blocked(admin, target):
        raise UserError(f"{target} is not blocked. `tidegate block` lists what is.")
    await admin.record("unblock", target=target)
    async with admin.database.write(is_urgent=True) as connection:
        await delete_block(connection, target)


async def is_blocked(admin: AdminContext, target: str) -> bool:
    """Whether there is a block of exactly this target."""
    return any(stored.target == target for stored in await admin.read(select_blocks))


async def resolve_target(admin: AdminContext, text: str, config: Config | None) -> str:
    """Check a typed `KIND:NAME` and return it as a target, with a key's name or a tool's alias resolved.

    Without a config, the names of servers and tools are taken on trust.
    """
    kind, _, name = text.partition(":")
    if kind not in BLOCK_KINDS or not name or not name.isprintable():
        raise UserError(f"Name what to block as KIND NAME, where KIND is one of {', '.join(BLOCK_KINDS)}.")
    if kind == "key":
        is_configured = config and any(key.client == name for key in config.keys)
        name = name if is_configured else (await find_key(admin.database, name)).id
    elif kind == "server" and config and name not in config.servers:
        raise UserError(f"The config has no such server. It has: {', '.join(config.servers)}.")
    elif kind == "tool":
        patterns = parse_patterns(name, aliases_by_server(config)) if config else []
        if "__" not in name or (config and not patterns):
            raise UserError("Name the tool as SERVER__TOOL, with the server's name, not its prefix.")
        if patterns and "*" not in name:
            name = f"{patterns[-1].server}__{patterns[-1].glob}"
    return block_target(kind, name)


async def unknown_target_warning(admin: AdminContext, config: Config, target: str) -> str | None:
    """Word a warning if nothing of this name is known.

    Blocking it still makes sense: it may be yet to come, or have a token from another issuer.
    """
    kind, _, name = target.partition(":")
    if kind == "tool":
        configured = {(server.name, tool) for server in config.servers.values() for tool in server.tools}
        known = {f"{server}__{tool}" for server, tool in configured | await pinned_tools(admin)}
    elif kind in ("client", "user"):
        known = await (known_clients if kind == "client" else known_users)(admin.database, config)
    else:
        return None
    if any(globs.matches(name, tool_name) for tool_name in known) if kind == "tool" else name in known:
        return None
    problem = f"no {kind} `{name}` is known here, so this may stop nothing"
    return f"{problem}.{did_you_mean(name, known)} `tidegate audit` shows the names in use."
