"""`tidegate block` and `unblock`"""

from typing import Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.terminal import eprint, show_json, show_table
from tidegate.config import Config
from tidegate.config.access import parse_patterns
from tidegate.config.model import aliases_by_server
from tidegate.core import globs
from tidegate.core.errors import UserError
from tidegate.core.text import printable
from tidegate.security.guards.access import BLOCK_KINDS, block_target

BlockTarget = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KIND NAME]", help=f"KIND is one of {', '.join(BLOCK_KINDS)}. Or KIND:NAME."),
]


def block(
    words: BlockTarget = None,
    reason: Annotated[str | None, typer.Option(help="Why, for the audit.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="The same as `tidegate unblock`.")] = False,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Cut off a user, key, client, server or tool within a second. Alone, lists the blocks."""
    from tidegate.security.guards.block_store import put_block, select_blocks

    async def print_blocks(admin: AdminContext) -> None:
        async with admin.database.read() as connection:
            blocks = await select_blocks(connection)
        if as_json:
            return show_json([one._asdict() for one in blocks])
        rows = [(one.target, f"{one.created_at:%Y-%m-%d %H:%M}", one.reason or "") for one in blocks]
        return show_table([("BLOCKED", "SINCE", "REASON"), *rows])

    async def add_block(admin: AdminContext) -> None:
        target = await _parse_target(admin, words, config := options.try_load_config(config_file))
        async with admin.database.write() as connection:
            await put_block(connection, target, reason and printable(reason))
        eprint(f"Blocked {target}. `tidegate unblock` undoes that.")
        await admin.record("block", target=target, reason=reason)
        await _warn_if_unknown(admin, config or Config({}), target)

    if undo:
        return unblock(words, config_file, data)
    return run_admin(options.storage(config_file, data), add_block if words and words != ["list"] else print_blocks)


def unblock(words: BlockTarget = None, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Undo a block."""
    from tidegate.security.guards.block_store import delete_block, select_blocks

    async def remove_block(admin: AdminContext) -> None:
        async with admin.database.read() as connection:
            blocked = {one.target for one in await select_blocks(connection)}
        if (target := ":".join(words or ())) not in blocked:
            target = await _parse_target(admin, words, options.try_load_config(config_file))
        if target not in blocked:
            raise UserError(f"{target} is not blocked. `tidegate block` lists what is.")
        await admin.record("unblock", target=target)
        async with admin.database.write() as connection:
            await delete_block(connection, target)
        eprint(f"Unblocked {target}.")

    run_admin(options.storage(config_file, data), remove_block)


async def _parse_target(admin: AdminContext, words: list[str] | None, config: Config | None) -> str:
    from tidegate.auth.identity.api_keys import find_key

    kind, _, name = ":".join(words or ()).partition(":")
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


async def _warn_if_unknown(admin: AdminContext, config: Config, target: str) -> None:
    """It is blocked all the same: it may be yet to come, or have another issuer's token."""
    from tidegate.auth.identity.known_users import did_you_mean, known_clients, known_users

    kind, _, name = target.partition(":")
    if kind == "client":
        known = await known_clients(admin.database, config)
        is_known = name in known
    elif kind == "tool":
        known = await _known_tools(admin, config)
        is_known = any(globs.matches(name, one) for one in known)
    else:
        known = await known_users(admin.database, config) if kind == "user" else {name}
        is_known = name in known
    if not is_known:
        guess = did_you_mean(name, known)
        unknown = f"no {kind} `{name}` is known here, so this may stop nothing"
        eprint(printable(f"warning: {unknown}.{guess} `tidegate audit` shows the names in use."))


async def _known_tools(admin: AdminContext, config: Config) -> set[str]:
    from tidegate.catalog.pins.queries import select_pins

    async with admin.database.read() as connection:
        pinned = await select_pins(connection)
    return {f"{one.name}__{tool}" for one in config.servers.values() for tool in one.tools} | {
        f"{pin_key.server}__{tool}"
        for one in pinned.values()
        for pin_key, pin_state in one.states.items()
        if pin_key.kind == "tools"
        for tool in (*pin_state.accepted, *pin_state.waiting)
    }
