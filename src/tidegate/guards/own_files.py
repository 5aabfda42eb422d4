"""No call reaches the gateway's own files: its data folder, its config, and what that reads.

No approval or allowance overrides this. It judges the paths that a call names, so a server that
runs commands can get round it. The secrets in those files are masked in its output all the same.
"""

import asyncio
import os
import posixpath
import re
from collections.abc import Awaitable, Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice, pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tidegate import scan
from tidegate.config.model import Command, ServerConfig
from tidegate.core.paths import LONGEST_PATH, PathResolver, composed, is_for_paths
from tidegate.core.text import revealed, shortened
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.case import Case
from tidegate.wire.codec import encode

MAX_PATHS = 50_000
COMMANDS = {
    *("access", "accounts", "allowances", "approvals", "audit", "block", "call", "chat", "connect"),
    *("console", "db", "disconnect", "init", "keys", "labels", "lock", "login", "logs", "people"),
    *("pins", "reload", "serve", "serve-on-demand", "stdio", "stop", "taint", "tools", "unblock"),
}
"""Those of `tidegate` that change a gateway, call through it or show what it holds."""

_MOST_BASES = 8
_COMMAND_NAME = re.compile("command|cmd|(?<![a-z])script|shell|argv|args$", re.IGNORECASE)
_CONTENT_NAME = re.compile("content|text|body|message|string|observation", re.IGNORECASE)
_COMMAND_WORD = re.compile(r"""[^\s"'`=;&|<>(),]+""")
_MOVING_TOOL = re.compile("move|rename|copy|delete|trash|symlink|chmod", re.IGNORECASE)
_NOT_MOVED = re.compile("repo|cwd|root|project|work|base|dest|dst|target|new|out", re.IGNORECASE)
"""The name of an argument that says where a tool works, or where it puts something."""
_REMOTE_NAMES = frozenset({"owner", "project_id", "projectId", "bucket"})
"""A tool with such an argument takes its relative paths to be in a remote repository or store."""
_SEARCHING_TOOL = re.compile("search|find|grep", re.IGNORECASE)
_OF_CONTENT = re.compile("grep|content|code|text", re.IGNORECASE)
_FILE_URI = re.compile("file:(?://[^/]*)?([^?#]*)", re.IGNORECASE)
_HOME = re.compile(r"^\$(?:HOME\b|\{HOME\})")
_OF_A_PROCESS = re.compile(r"/proc/\d+(?:/task/\d+)?/(?:environ|mem)")


class _Kind(NamedTuple):
    """What an argument's name says that it takes."""

    is_path: bool
    is_command: bool
    is_content: bool


class _Named(NamedTuple):
    paths: dict[str, bool]
    """Each with whether the call may move or delete it, and so all that is in it."""
    command_words: list[str]


def check_own_files(case: Case) -> Awaitable[Verdict] | None:
    """Only a call that names a path on this machine has anything to wait for."""
    if not case.server.is_on_this_machine:
        return None
    is_resource = case.subject.kind == "resource"
    said = {"uri": case.subject.name} if is_resource else case.call.params.get("arguments")
    if not said:
        return None
    if len(encode(said)) > scan.QUICK_BYTES:
        return asyncio.to_thread(lambda: _check(case, _named_in(case, said)))
    named = _named_in(case, said)
    return asyncio.to_thread(_check, case, named) if named.paths or named.command_words else None


def _named_in(case: Case, said: Any) -> _Named:
    named = _Named({}, [])
    for name, text in _texts_in(said):
        kind = _kind_of(name[:100])
        if kind.is_command:
            named.command_words.extend(_COMMAND_WORD.findall(text))
        if kind.is_path or ("/" in text and not kind.is_content and _looks_like_a_path(text)):
            tool = case.subject.source or case.subject.name
            may_move = kind.is_path and _MOVING_TOOL.search(tool) and not _NOT_MOVED.search(name)
            named.paths[text] = named.paths.get(text, False) or bool(may_move and text.strip())
    for word in named.command_words:
        if "/" in word:  # A bare name is more often a word of a commit's message.
            named.paths.setdefault(word, False)
    return named


def _check(case: Case, named: _Named) -> Verdict:
    if len(named.paths) > MAX_PATHS:
        advice = f"The call was not made: it names over {MAX_PATHS:,} paths. Split it up."
        return Deny(Reason.INVALID_ARGUMENTS, advice)
    runs_tidegate = any(
        program.rpartition("/")[2] == "tidegate" and command in COMMANDS
        for program, command in pairwise(named.command_words)
    )
    if runs_tidegate:
        problem = "no tool may run `tidegate` on its own gateway."
    elif (path := _path_to_own_files(case, named)) is not None:
        problem = (
            f"`{shortened(revealed(path[:300]), 200)}` reaches Tidegate's own config or data, "
            "which no tool may do. If you meant something else, give its absolute path, or a "
            "narrower one."
        )
    else:
        return None
    advice = f"The call was not made: {problem} The user can do this themselves."
    return Deny(Reason.GATEWAY_FILE, advice)


def _path_to_own_files(case: Case, named: _Named) -> str | None:
    resolver = PathResolver()
    own = {
        _comparable(place)
        for path in map(str, case.own_files.paths)
        for place in (os.path.normpath(path), *resolver.places(path))
    }
    paths = [(_as_a_server_reads(text), may_move) for text, may_move in named.paths.items()]
    if case.tool and _REMOTE_NAMES.intersection(case.tool.own_schema.get("properties", ())):
        paths = [pair for pair in paths if pair[0].startswith("/")]
    # A search could give a secret away in pieces, which masking would not recognise.
    searched = resolver.places(str(case.own_files.data)) if _searches_content(case) else set()
    given = filter(os.path.isdir, (path for path, _ in paths if path.startswith("/")))
    bases = {*_folders_of(case.server), *islice(given, _MOST_BASES)}
    guesses = _guesses(case.own_files.paths)
    for path, may_move in paths:
        joined = {posixpath.join(base, path) for base in bases}
        places = {place for one in joined for place in resolver.places(one)}
        places.update(map(os.path.normpath, joined), _guessed(path, guesses, may_move=may_move))
        for place in map(_comparable, places):
            inside = own if may_move else map(_comparable, searched)
            if (
                _OF_A_PROCESS.fullmatch(place)
                or any(_is_within(place, one) for one in own)
                or any(_is_within(one, place) for one in inside)
            ):
                return path
    return None


def _searches_content(case: Case) -> bool:
    tool, arguments = case.subject.source or case.subject.name, case.call.params.get("arguments")
    is_asked_for = type(arguments) is dict and "content" in arguments.values()
    return bool(_SEARCHING_TOOL.search(tool) and (is_asked_for or _OF_CONTENT.search(tool)))


def _guesses(own: Collection[Path]) -> dict[str, set[str]]:
    """Each folder above one of these, with the names of the own folders that are right in it.

    An own folder is left out though another is inside it: every path would lead into it.
    """
    folders = [path for path in own if path.is_dir()]
    return {
        str(base): {folder.name for folder in folders if folder.parent == base}
        for base in {base for path in own for base in path.parents}
        if not any(map(base.is_relative_to, own))
    }


def _guessed(path: str, guesses: Mapping[str, set[str]], *, may_move: bool) -> Iterator[str]:
    """Where a relative path would lead if its server resolved it against a folder above our files.

    Any project may have a folder called `data`. So where only that one name matches, the guess
    counts only if it is a file that exists, or would be moved.
    """
    if path.startswith("/") or len(path := os.path.normpath(path)) > LONGEST_PATH or path == ".":
        return
    for base, names in guesses.items():
        place = os.path.normpath(posixpath.join(base, path))
        if path.partition("/")[0] not in names or may_move or os.path.isfile(place):  # noqa: PTH113 (never raises)
            yield place


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> _Kind:
    is_command, is_content = _COMMAND_NAME.search(name), _CONTENT_NAME.search(name)
    return _Kind(is_for_paths(name), bool(is_command), bool(is_content))


def _looks_like_a_path(text: str) -> bool:
    """For a text with a slash. Prose and a file's content do not, though they may mention one."""
    if "\n" in (text := text.strip()):
        return False
    return text.startswith(("/", "~", ".", "file:")) or not (" " in text or "://" in text)


def _texts_in(value: Any) -> list[tuple[str, str]]:
    """Each string, with the name that it is under. Keys count too, as `files` may map paths."""
    texts, pending = [], [("", value)]
    for name, one in pending:
        if type(one) is str:
            texts.append((name, one))
        elif type(one) is list:
            pending += zip(repeat(name), one)
        elif type(one) is dict:
            for key, part in one.items():
                if "/" in key or "." in key:
                    texts.append((name, key))
                pending.append((key, part))
    return texts


def _as_a_server_reads(text: str) -> str:
    path = text.encode(errors="replace").decode().strip().strip("\"'")
    if uri := _FILE_URI.match(path):
        path = unquote(uri[1])
    return os.path.expanduser(_HOME.sub("~", path.partition("\0")[0]))  # noqa: PTH111 (never raises)


def _folders_of(server: ServerConfig) -> Iterator[str]:
    """Where its relative paths may start: its own folder, and those that it is given."""
    command = server.address
    yield (cwd := str(Path((isinstance(command, Command) and command.cwd) or "").absolute()))
    if isinstance(command, Command):
        given = (*command.args, *filter(None, command.env.values()))
        words = {word for text in given for word in (text, *_COMMAND_WORD.findall(text))}
        yield from filter(
            os.path.isdir, (posixpath.join(cwd, _as_a_server_reads(w)) for w in words)
        )


def _comparable(path: str) -> str:
    """Some file systems ignore case, and how an accent is composed."""
    return composed("/" + path.lstrip("/")).casefold()


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
