"""The table of commands, and the group that imports a command's module only when that command is used.

To add a command, write a module here and add a row to `COMMANDS`. The module has either a function with the command's
name, or a `typer.Typer` called `app` that holds its subcommands. Their docstrings are their help.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

COMMANDS: dict[str, tuple[str, str | None]] = {
    "serve": ("serve", "Run the gateway."),
    "stdio": ("stdio", "Speak MCP on stdin and stdout, for hosts that only launch commands."),
    "demo": ("demo", "Serve the bundled example servers, orders and mail."),
    "check": ("check", "Validate a config, and start nothing."),
    "tools": ("tools", "List the tools of all servers."),
    "call": ("call", "Call a tool. Exits with 1 if the result is an error."),
    "status": ("control", "Show the running gateway and its servers."),
    "logs": ("control", "Show the gateway's log. Calls are in `tidegate audit`."),
    "reload": ("control", "Have the running gateway read its config again. A bad file changes nothing."),
    "stop": ("control", "Stop the running gateway, once its calls have finished."),
    "login": ("login", "Print a one-time link that signs a browser in, or connects an account at a server."),
    "access": ("access", "Show what a user can reach, or which rule decides one call. Exits with 1 if it is denied."),
    "block": ("block", "Cut off a user, key, client, server or tool within a second. Alone, lists the blocks."),
    "unblock": ("block", "Undo a block."),
    "lock": ("lock", "Write a file to commit, which fixes each server's definitions and package."),
    "console": ("login", "Open the running gateway's console, signed in by a one-time link."),
    "doctor": ("doctor", "Find what is wrong or risky, and say how to fix it. Exits with 1 if there are errors."),
    "schema": ("schema", "Print the JSON Schema of tidegate.yaml, for an editor."),
    "completion": ("completion", "Print the script with which a shell completes commands, options and choices."),
    "inspect": (
        "inspect",
        "Explore and lint any MCP server, with no config.\n\n"
        "Exits with 1 if it has errors, and with 2 if it cannot be reached.",
    ),
    "init": ("init", "Import your clients' servers into tidegate.yaml, and offer to connect those clients."),
    "connect": ("connect", "Move a client's servers behind the gateway, and point the client at it."),
    "disconnect": ("disconnect", "Give a client back its own servers, and revoke its key."),
    "serve-on-demand": ("serve_on_demand", None),
    "chat": ("chat", "Talk to a model that uses the gateway's tools."),
    "approvals": ("approvals", "Decide on held calls. Alone, lists them."),
    "allowances": ("allowances", "What was allowed or trusted along with an approval. Alone, lists it."),
    "taint": ("taint", "What each user's each app has read. Alone, shows it."),
    "labels": ("labels", "Show each tool's labels, or correct one. `labels [SERVER] [--json]` lists them."),
    "pins": ("pins", "Review definitions that are changed, new or flagged. Alone, shows them."),
    "keys": ("keys", "Make, list and revoke bearer keys; rotate the gateway's own."),
    "people": ("people", "See and end what people have granted to apps."),
    "accounts": ("accounts", "List and remove people's accounts at servers."),
    "audit": ("audit", "List, follow, export and verify the audit."),
    "db": ("db", "Migrate, back up, restore or move the database."),
}
"""Each command's module and help, in the order of `tidegate --help`. A command with no help is hidden."""


class LazyGroup(TyperGroup):
    """The top-level group. It lists and completes command names from `COMMANDS` alone."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)
        stubs = [TyperCommand(name, help=text, hidden=not text) for name, (_, text) in COMMANDS.items()]
        self._outline = TyperGroup(commands=stubs, params=self.params)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        self._outline.format_commands(ctx, formatter)

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        return self._outline.shell_complete(typer.Context(self._outline, parent=ctx), incomplete)


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module_name, text = COMMANDS[name]
        module, parent = import_module(f"{__name__}.{module_name}"), typer.Typer(rich_markup_mode=None)
        if hasattr(module, "app"):
            parent.add_typer(module.app, name=name, help=text)
        else:
            parent.command(name, help=text, hidden=not text)(getattr(module, name.replace("-", "_")))
        return get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)
