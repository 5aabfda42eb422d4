"""Finds servers that could reach the gateway's own files, and so bypass all of its guards."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tidegate.config import Command
from tidegate.config.presets.launches import resolve_target
from tidegate.config.sandbox import SandboxConfig
from tidegate.core.advice import Advice
from tidegate.core.platform.files import is_owned_by_this_user
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, as_yaml, join_names, server_yaml
from tidegate.upstream.process.sandbox.bubblewrap import Bubblewrap, NoSandbox

_SUBJECT = "sandbox"
_ARG_SEPARATORS = re.compile("[=,]|:(?=/)")
_SEPARATE_USER_FIX = "Run the gateway as another OS user or on another host"


def check_sandbox(diag: Diagnostics) -> Iterator[CheckResult]:
    unsandboxed: dict[str, Command] = {}
    for name, server in diag.config.servers.items():
        if not isinstance(command := server.address, Command) or command.start_error:
            continue
        if command.sandbox:
            yield from _check_sandboxed(diag, name, command.sandbox)
            continue
        yield from _check_gateway_files_exposed(diag, name, command)
        if not _is_container(command):
            unsandboxed[name] = command
    if unsandboxed:
        yield _unsandboxed_advice(unsandboxed)
    if is_owned_by_this_user(diag.data):
        risk = "An agent that has a shell as you can read them, and approve its own calls."
        problem = f"The gateway's files belong to your OS user. {risk}"
        yield Advice("note", "same_os_user", str(diag.data), problem, f"{_SEPARATE_USER_FIX} than such agents.")


def _check_sandboxed(diag: Diagnostics, name: str, sandbox: SandboxConfig) -> Iterator[CheckResult]:
    home = os.path.expanduser("~")  # noqa: PTH111 (never raises)
    if wide := [str(folder) for folder in (*sandbox.read, *sandbox.write) if _contains(folder, Path(home))]:
        problem = f"Its sandbox lists {join_names(wide)}, and so your home folder with its credentials."
        fix = f"List only what it needs:{server_yaml(name, sandbox={'read': ['/PATH/TO/FOLDER']})}"
        yield Advice("warning", "sandbox_wide", name, problem, fix)
    elif name in diag.ready_servers:
        yield PassedCheck(name, f"Sandboxed, with {'the' if sandbox.has_network else 'no'} network.")


def _unsandboxed_advice(commands: dict[str, Command]) -> Advice:
    problem = (
        "These run with no sandbox as the gateway's own OS user, so they could read and change "
        f"its config and data, and approve held calls: {join_names(commands)}."
    )
    try:
        Bubblewrap()
    except NoSandbox as error:
        fix = f"Run each in a container, or behind a `url` as another user. Here, {error.obstacle}."
    else:
        entries = {name: {"sandbox": _suggest_sandbox(command)} for name, command in commands.items()}
        fix = (
            "Put each in a sandbox. In place of `true`, list the `read` and `write` folders and "
            f"the `network` that it needs:{as_yaml({'servers': entries})}"
        )
    return Advice("warning", "unsandboxed", _SUBJECT, problem, fix)


def _check_gateway_files_exposed(diag: Diagnostics, name: str, command: Command) -> Iterator[Advice]:
    """Warn if a folder in the server's arguments contains the config or the data folder.

    The server need not be malicious: a model could reach the files through its tools.
    """
    gateway_paths = {"config": diag.path, "data folder": diag.data}
    for folder in _folders_in_args(command):
        if exposed := [what for what, path in gateway_paths.items() if _contains(folder, path)]:
            problem = (
                f"It is given {folder}, which holds the gateway's {' and '.join(exposed)}. The "
                "gateway refuses calls whose paths reach its data folder or its config, but "
                "a tool that runs commands can get round that."
            )
            fix = "Give it a narrower folder, or move the gateway's files."
            if not _is_container(command):
                fix += f" A sandbox hides them too:{server_yaml(name, sandbox={'write': [str(folder)]})}"
            yield Advice("warning", "gateway_files_in_reach", name, problem, fix)
            return


def _suggest_sandbox(command: Command) -> object:
    folders = list(map(str, _folders_in_args(command)))
    return {"read": folders} if folders else True


def _folders_in_args(command: Command) -> list[Path]:
    """Find the folders in a command's arguments, also in `--root=FOLDER`, `FOLDER:/there` and `src=FOLDER,dst=…`."""
    words = [word for arg in command.args for word in (arg, *_ARG_SEPARATORS.split(arg))]
    paths = [(command.cwd or Path()) / word for word in words if word.strip()]
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.isdir(path)))  # noqa: PTH112 (never raises)


def _contains(folder: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _is_container(command: Command) -> bool:
    target = resolve_target(command)
    return target is not None and target.kind == "image"
