"""`tidegate block` and `unblock`."""

from typing import Annotated

from typer import Argument, Option

from tidegate.admin.actions import blocks
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin, run_query
from tidegate.cli.terminal import show_json, show_table
from tidegate.config import Config
from tidegate.core.text import printable
from tidegate.runtime.serving.logs import eprint
from tidegate.security.guards.access import BLOCK_KINDS
from tidegate.security.guards.block_store import select_blocks

BlockTarget = Annotated[
    list[str] | None, Argument(metavar="[KIND NAME]", help=f"KIND is one of {', '.join(BLOCK_KINDS)}. Or KIND:NAME.")
]


def block(
    words: BlockTarget = None,
    reason: Annotated[str | None, Option(help="Why, for the audit.")] = None,
    undo: Annotated[bool, Option("--undo", help="The same as `tidegate unblock`.")] = False,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:

    async def run(admin: AdminContext, text: str) -> None:
        target = await blocks.resolve_target(admin, text, config := options.try_load_config(config_file))
        await blocks.block(admin, target, reason)
        eprint(f"Blocked {target}. `tidegate unblock` undoes that.")
        if warning := await blocks.unknown_target_warning(admin, config or Config({}), target):
            eprint(printable(f"warning: {warning}"))

    if undo:
        return unblock(words, config_file, data)
    storage = options.storage(config_file, data)
    if words and words != ["list"]:
        return run_admin(storage, run, ":".join(words))
    stored = run_query(storage, select_blocks)
    if as_json:
        return show_json([entry._asdict() for entry in stored])
    rows = [(entry.target, f"{entry.created_at:%Y-%m-%d %H:%M}", entry.reason or "") for entry in stored]
    return show_table([("BLOCKED", "SINCE", "REASON"), *rows])


def unblock(words: BlockTarget = None, config_file: options.ConfigFile = None, data: options.Data = None) -> None:

    async def run(admin: AdminContext, target: str) -> None:
        if not await blocks.is_blocked(admin, target):  # A stored block may name a server that has left the config.
            target = await blocks.resolve_target(admin, target, options.try_load_config(config_file))
        await blocks.unblock(admin, target)
        eprint(f"Unblocked {target}.")

    run_admin(options.storage(config_file, data), run, ":".join(words or ()))
