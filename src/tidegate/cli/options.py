"""The arguments that several commands take, and the config and data folder that they lead to."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from tidegate.config import Config, data_directory, find_config, load_config
from tidegate.config.locations import default_data_directories
from tidegate.config.storage_location import StorageLocation, find_storage
from tidegate.core.errors import UserError
from tidegate.core.hosts import GATEWAY_PORT
from tidegate.core.wire.codec import MalformedJson, Object, TooDeep, decode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH
from tidegate.runtime.serving.control_socket import is_running
from tidegate.runtime.serving.logs import eprint

File = Annotated[Path | None, Argument(help="tidegate.yaml, or any client's own MCP config.", show_default=False)]
ConfigFile = Annotated[
    Path | None,
    Option(
        "--config", metavar="FILE", help="The config. Default: TIDEGATE_CONFIG, ./tidegate.yaml, then the user's own."
    ),
]
Data = Annotated[
    Path | None, Option("--data", metavar="DIR", help="The data folder. Default: TIDEGATE_DATA, or one per config.")
]
Groups = Annotated[list[str] | None, Option("--group", metavar="NAME", help="A group of that user. May be repeated.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Make the changes without asking.")]
OnlyTidegateAsks = Annotated[
    bool | None,
    Option(
        "--only-tidegate-asks/--app-asks-too",
        help="Have the app run the gateway's tools without asking, except by your own rules, or undo that.",
    ),
]
Edit = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Change this project's file although git tracks it. May be repeated."),
]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(metavar="N", min=0, max=65535, help="The port. 0 takes any free one.")]
NoAuth = Annotated[bool, Option("--no-auth", help="Ask for no key. For loopback only.")]
Workers = Annotated[int, Option(metavar="N", min=1, max=64, help="How many processes serve the port.")]
Watch = Annotated[bool, Option("--watch", help="Reload when the config file changes.")]
LogFormat = Annotated[Literal["text", "json"], Option(envvar="TIDEGATE_LOG_FORMAT", help="What stderr gets.")]

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", GATEWAY_PORT


def config_argument(file: Path | None, option: Path | None) -> Path | None:
    """Return the config that was named as FILE or with `--config`. Naming two is an error."""
    if file and option and file != option:
        raise UserError("Name the config once: as FILE, or with --config.")
    return file or option


def read_config(file: Path | None, option: Path | None) -> Config:
    """Find and load the config, and print its notes."""
    config = load_config(find_config(config_argument(file, option)))
    for note in config.notes:
        eprint(f"note: {note}")
    return config


def read_usable_config(file: Path | None, option: Path | None) -> Config:
    """Load the config, and report each server that is skipped. Fails only if all of them are.

    A client's own file may hold an entry that only that client can use.
    """
    config = read_config(file, option)
    for name, problem in config.unusable.items():
        eprint(f"{name}: skipped. {problem}")
    if config.unusable and not config.servers:
        raise UserError("No server in this config can be used.")
    return config


def data_folder(config_file: Path | None, data: Path | None) -> Path:
    """Find the data folder without parsing the config, so that it can be reached while the config is broken."""
    if data or os.environ.get("TIDEGATE_DATA"):
        return data_directory(data, None)
    try:
        path = find_config(config_file)
    except UserError:
        # With no config to go by, as after `tidegate demo` or `serve mcp.json`, use the only gateway that runs.
        if len(in_use := [folder for folder in default_data_directories() if is_running(folder)]) != 1:
            raise
        return in_use[0]
    if not path.exists():
        raise UserError(f"There is no config at {path}. Name it, or its data folder with --data.")
    return data_directory(None, path)


def storage(config_file: Path | None, data: Path | None) -> StorageLocation:
    """Find the database that a command is meant for."""
    return find_storage(data_folder(config_file, data), config_file)


def set_default_command(group: Typer, command: Callable[..., None]) -> None:
    """Have a group run `command` when no subcommand is named. Options before a subcommand are passed on to it."""

    @group.callback(invoke_without_command=True)
    def run_default(context: Context, as_json: Json = False, config_file: ConfigFile = None, data: Data = None) -> None:
        run_default_command(context, command, as_json=as_json, config_file=config_file, data=data)


def run_default_command(context: Context, command: Callable[..., None], **given: object) -> None:
    """Do what `set_default_command` arranges, for a group that has a callback of its own."""
    if context.invoked_subcommand is None:
        command(**given)
    else:
        context.default_map = {context.invoked_subcommand: given}


def repeated(config_file: Path | None, data: Path | None) -> str:
    """Return the options that make a suggested command use the same config and data folder, each after a space."""
    given = {"--config": config_file, "--data": data}
    return "".join(f" {key} {shlex.quote(str(path))}" for key, path in given.items() if path)


def try_load_config(config_file: Path | None) -> Config | None:
    """Load the config, or return None. An unreadable config must not stand in the way of an urgent command."""
    with suppress(UserError):
        return load_config(find_config(config_file))
    return None


def parse_arguments(arguments: str) -> Object:
    """Parse a call's arguments as a JSON object. `-` reads them from stdin."""
    example = """like '{"order_id": 1001}'"""
    text = sys.stdin.buffer.read() if arguments == "-" else os.fsencode(arguments)
    try:
        value = decode(text, MAX_REQUEST_DEPTH)
    except (TooDeep, MalformedJson) as error:
        problem = f"{error}." if isinstance(error, TooDeep) else f"not JSON: {error}."
        raise UserError(f"The arguments are {problem} Quote them for the shell, {example}.") from None
    if not isinstance(value, dict):
        raise UserError(f"The arguments must be a JSON object, {example}.")
    return value
