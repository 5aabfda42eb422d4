"""Which servers could get at the gateway's own files, and so round all of its guards."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tidegate.config import Command
from tidegate.config.known.launches import launched
from tidegate.config.model import Sandbox
from tidegate.core.advice import Advice
from tidegate.doctor.report import Fine, Outcome
from tidegate.doctor.survey import Survey
from tidegate.doctor.wording import as_yaml, named, on_server
from tidegate.upstream.process.sandbox.bubblewrap import Bubblewrap, NoSandbox

_SUBJECT = "sandbox"
_PARTS = re.compile("[=,]|:(?=/)")
_ELSEWHERE = "Run the gateway as another OS user or on another host"


def check_sandbox(survey: Survey) -> Iterator[Outcome]:
    unconfined: dict[str, Command] = {}
    for name, server in survey.config.servers.items():
        if not isinstance(command := server.address, Command) or command.obstacle:
            continue
        if command.sandbox:
            yield from _confined(survey, name, command.sandbox)
            continue
        yield from _given_the_gateways_files(survey, name, command)
        if not _is_a_container(command):
            unconfined[name] = command
    if unconfined:
        yield _unconfined(unconfined)
    if survey.data.stat().st_uid == os.geteuid():
        problem = (
            "The gateway's files belong to your OS user. An agent that has a shell as you can "
            "read them, and approve its own calls."
        )
        yield Advice(
            "note", "same_os_user", str(survey.data), problem, f"{_ELSEWHERE} than such agents."
        )


def _confined(survey: Survey, name: str, sandbox: Sandbox) -> Iterator[Outcome]:
    home = os.path.expanduser("~")  # noqa: PTH111 (never raises)
    if wide := [str(one) for one in (*sandbox.read, *sandbox.write) if _holds(one, Path(home))]:
        problem = f"Its sandbox lists {named(wide)}, and so your home folder with its credentials."
        fix = f"List only what it needs:{on_server(name, sandbox={'read': ['/PATH/TO/FOLDER']})}"
        yield Advice("warning", "sandbox_wide", name, problem, fix)
    elif name in survey.ready:
        yield Fine(name, f"Sandboxed, with {'the' if sandbox.has_network else 'no'} network.")


def _unconfined(commands: dict[str, Command]) -> Advice:
    problem = (
        "These run with no sandbox as the gateway's own OS user, so they could read and change "
        f"its config and data, and approve held calls: {named(commands)}."
    )
    try:
        Bubblewrap()
    except NoSandbox as error:
        fix = f"Run each in a container, or behind a `url` as another user. Here, {error.obstacle}."
    else:
        entries = {name: {"sandbox": _suggested(one)} for name, one in commands.items()}
        fix = (
            "Put each in a sandbox. In place of `true`, list the `read` and `write` folders and "
            f"the `network` that it needs:{as_yaml({'servers': entries})}"
        )
    return Advice("warning", "unsandboxed", _SUBJECT, problem, fix)


def _given_the_gateways_files(survey: Survey, name: str, command: Command) -> Iterator[Advice]:
    """Such a server need not be malicious: a model may reach the files through its tools."""
    own = {"config": survey.path, "data folder": survey.data}
    for folder in _folders_in(command):
        if within := [what for what, path in own.items() if _holds(folder, path)]:
            problem = (
                f"It is given {folder}, which holds the gateway's {' and '.join(within)}. The "
                "gateway refuses calls whose paths reach its data folder or its config, but "
                "a tool that runs commands can get round that."
            )
            fix = "Give it a narrower folder, or move the gateway's files."
            if not _is_a_container(command):
                example = on_server(name, sandbox={"write": [str(folder)]})
                fix += f" A sandbox hides them too:{example}"
            yield Advice("warning", "gateway_files_in_reach", name, problem, fix)
            return


def _suggested(command: Command) -> object:
    folders = list(map(str, _folders_in(command)))
    return {"read": folders} if folders else True


def _folders_in(command: Command) -> list[Path]:
    """Also in `--root=FOLDER`, and in a container's `FOLDER:/there` or `src=FOLDER,dst=/there`."""
    words = [word for one in command.args for word in (one, *_PARTS.split(one))]
    paths = [(command.cwd or Path()) / word for word in words if word.strip()]
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.isdir(path)))  # noqa: PTH112 (never raises)


def _holds(folder: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _is_a_container(command: Command) -> bool:
    target = launched(command)
    return target is not None and target.kind == "image"
