"""A server's config as it holds in one window: with that window's folder, environment and variables."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tidegate.config.addresses import Command, Remote, read_address
from tidegate.config.document import ConfigError, MissingValue
from tidegate.config.secrets import find_secrets, names_by_value
from tidegate.config.servers import ServerConfig
from tidegate.core.session import Window

_FOLDER_GONE = "the folder that this window was opened in is gone. Open the app in another"


def config_for_window(server: ServerConfig, window: Window) -> ServerConfig:
    """Return the server as the window's app would have started it.

    If the entry cannot be read with the window's variables, the result is a command that fails with the reason.
    """
    try:
        server = _with_variables(server, window)
    except ConfigError as error:
        problem = f"{error.cause} in this window" if isinstance(error, MissingValue) else error.cause
        return replace(server, address=Command("", start_error=problem), account=None)
    command = server.address
    if isinstance(command, Remote) or command.start_error:
        return server
    command = replace(command, inherited=_environment(command, window))
    if _follows_window(server, command):
        command = replace(command, cwd=window.folder, start_error=None if window.folder else _FOLDER_GONE)
    return replace(server, address=command)


def _with_variables(server: ServerConfig, window: Window) -> ServerConfig:
    """Read the entry's address again, with the placeholders as they are in the window."""
    if server.source is None:
        return server
    (entry, variables), old = server.source, server.address
    own = window.workspace or window.folder
    # A sandbox's folders are the config's to choose, so a sandboxed server must go on finding its files in them.
    workspace = None if server.project or (isinstance(old, Command) and old.sandbox) else own
    environ = variables.environ if window.variables is None else window.variables
    variables = replace(variables, environ=environ, workspace=workspace)
    address = read_address(entry, variables)
    if isinstance(old, Command) and isinstance(address, Command):
        added_by_gateway = {name: value for name, value in old.env.items() if name.startswith("TIDEGATE_")}
        env = added_by_gateway | dict(address.env)
        address = replace(old, program=address.program, args=address.args, env=env, cwd=address.cwd)
    if address == old:
        return server
    account = server.account
    of_account = dict.fromkeys(filter(None, (account.client_secret, account.private_key)), "secret") if account else {}
    others = variables.looked_up | of_account
    return replace(
        server, address=address, secrets=find_secrets(address, others), given=names_by_value(address, others)
    )


def _environment(command: Command, window: Window) -> dict[str, str]:
    """Return what the command inherits. An app that was started from the desktop often lacks npx on its `PATH`."""
    environment = dict(window.environment)
    path = environment.get("PATH", "")
    if os.sep not in command.program and not shutil.which(command.program, path=path):
        environment["PATH"] = os.pathsep.join(filter(None, [path, window.search_path]))
    return environment


def _follows_window(server: ServerConfig, command: Command) -> bool:
    """Whether the command starts in the window's folder.

    One that names a file beside the config, as in `python server.py`, stays there. Otherwise it would fail, or run a
    project's file of that name.
    """
    if server.source is None or server.project or command.sandbox or server.source[0].get("cwd"):
        return False
    modules = (word.partition(".")[0] for flag, word in pairwise(command.args) if flag == "-m")
    words = [word.rpartition("=")[2] for word in command.args]
    words += [name for module in modules for name in (module, f"{module}.py")]
    return not any(_is_beside_config(word, server.source[1].folder) for word in words)


def _is_beside_config(word: str, folder: Path) -> bool:
    with suppress(OSError):
        path = Path(word)
        return not path.is_absolute() and bool(set(path.parts) - {".."}) and (folder / path).exists()
    return False
