"""No call reaches the gateway's own files: its data folder, its config, and what that reads.

No approval or allowance overrides this. It judges the paths that a call names, so a server that
runs commands can get round it. The secrets in those files are masked in its output all the same.
"""

import asyncio
import os
import re
import unicodedata
from collections.abc import Awaitable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tidegate.config.model import Command, ServerConfig
from tidegate.core.paths import is_for_paths
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.case import Case

MAX_PATHS = 50_000

_LONGEST_PATH = 4_096
_MOST_BASES = 8
_PATH_STARTS = ("/", "~", "./", "../", "file:", "$HOME", "${HOME}")
_COMMAND_NAME = re.compile("command|cmd|(?<![a-z])script|shell|argv|args$", re.IGNORECASE)
_COMMAND_WORD = re.compile(r"""[^\s"'`=;&|<>(),]+""")
_RUNS_TIDEGATE = re.compile(
    r"(?m)(?:^|[;&|(`]|\b(?:uvx|run|sudo|-m) ) {0,9}(?:[\w./~-]{0,200}/)?tidegate +[a-z]"
)
_MOVES = re.compile("move|rename|copy|delete|remove|trash|extract|unzip|link|chmod", re.IGNORECASE)
_WORKPLACE = re.compile("repo|cwd|root|project|work|base", re.IGNORECASE)
"""The name of an argument that only says where a tool works."""
_HOME = re.compile(r"^\$(?:HOME\b|\{HOME\})")
_OF_A_PROCESS = re.compile(r"/proc/\d+(?:/task/\d+)?/(?:environ|mem)")


def check_own_files(case: Case) -> Awaitable[Verdict] | None:
    """Only a call that may name a path on this machine has anything to wait for."""
    if not case.server.is_on_this_machine:
        return None
    is_resource = case.subject.kind == "resource"
    said = {"uri": case.subject.name} if is_resource else case.call.params.get("arguments")
    if type(said) is not dict or not any(map(_may_hold_a_path, said, said.values())):
        return None
    return asyncio.to_thread(_check, case, said)


def _may_hold_a_path(name: str, value: Any) -> bool:
    if type(value) is str:
        return _looks_like_a_path(value) or _is_telling(name[:100])
    return type(value) in (dict, list)


def _check(case: Case, said: Any) -> Verdict:
    moves = case.tool and _MOVES.search(case.subject.source or case.subject.name)
    paths: dict[str, bool] = {}
    runs_tidegate = False
    for name, text in _texts_in(said):
        if _COMMAND_NAME.search(name[:100]):
            runs_tidegate |= bool(_RUNS_TIDEGATE.search(text))
            for word in _COMMAND_WORD.findall(text):
                if "/" in word or "." in word:
                    paths.setdefault(word[:_LONGEST_PATH], False)
        if len(text) <= _LONGEST_PATH and (is_for_paths(name) or _looks_like_a_path(text)):
            paths[text] = paths.get(text, False) or bool(moves and not _WORKPLACE.search(name))
    if len(paths) > MAX_PATHS:
        advice = f"The call was not made: it names over {MAX_PATHS:,} paths. Split it up."
        return Deny(Reason.INVALID_ARGUMENTS, advice)
    if runs_tidegate or _lead_to_own(case, paths):
        advice = (
            "The call was not made: it reaches Tidegate's own config, data or commands, which no "
            "tool may do. If you meant another file of the same name, give its absolute path. "
            "Otherwise ask the user to do this themselves."
        )
        return Deny(Reason.GATEWAY_FILE, advice)
    return None


def _lead_to_own(case: Case, named: Mapping[str, bool]) -> bool:
    """Each path comes with whether the call may move it, and so all that is in it."""
    own = {form for path in case.own_files for form in _forms(str(path))}
    paths = [(_as_a_server_reads(text), may_move) for text, may_move in named.items()]
    given = filter(os.path.isdir, (path for path, _ in paths if path.startswith("/")))
    bases = {*_folders_of(case.server), *islice(given, _MOST_BASES)}
    # A server may also resolve a relative path against a root, which only it knows.
    guesses = {folder for path in case.own_files for folder in path.parents}
    for path, may_move in paths:
        places = {Path(base, path) for base in bases}
        places.update(filter(os.path.isfile, {Path(base, path) for base in guesses}))
        for place in {form for one in places for form in _forms(str(one))}:
            if _OF_A_PROCESS.fullmatch(place) or any(
                _is_within(place, one) or (may_move and _is_within(one, place)) for one in own
            ):
                return True
    return False


def _looks_like_a_path(text: str) -> bool:
    """A file's content is none, even if it begins with a comment's slashes."""
    return text.lstrip().startswith(_PATH_STARTS) and "\n" not in text.strip()


@lru_cache(maxsize=1024)
def _is_telling(name: str) -> bool:
    return is_for_paths(name) or _COMMAND_NAME.search(name) is not None


def _texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string, with the name that it is under. Below a path's name, keys may be paths too."""
    if type(value) is str:
        yield name, value
    elif type(value) is list:
        for item in value:
            yield from _texts_in(item, name)
    elif type(value) is dict:
        for key, part in value.items():
            yield name, key
            yield from _texts_in(part, key)


def _as_a_server_reads(text: str) -> str:
    path = text.strip().strip("\"'").partition("\0")[0]
    if path.lower().startswith("file:"):
        path = unquote(urlsplit(path.replace("[", "%5B").replace("]", "%5D")).path)
    return os.path.expanduser(_HOME.sub("~", path.partition("\0")[0]))  # noqa: PTH111 (never raises)


def _folders_of(server: ServerConfig) -> Iterator[str]:
    """Where its relative paths may start: its own folder, and those that it is given."""
    command = server.address
    yield (cwd := str((isinstance(command, Command) and command.cwd) or Path.cwd()))
    if isinstance(command, Command):
        given = (*command.args, *filter(None, command.env.values()))
        folders = (str(Path(cwd, _as_a_server_reads(one.rpartition("=")[2]))) for one in given)
        yield from filter(os.path.isdir, folders)


def _forms(path: str) -> set[str]:
    """As it is written and as it resolves. Servers differ in whether `..` or a link comes first."""
    tidy = os.path.abspath(path.encode(errors="replace").decode())  # noqa: PTH100
    forms = tidy, os.path.realpath(tidy), os.path.realpath(path.encode(errors="replace").decode())
    # Some file systems ignore case, and how an accent is composed.
    return {unicodedata.normalize("NFC", form).casefold() for form in forms}


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
