"""Follows the paths in a call, and decides whether an allowance for a folder covers them."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tidegate.core.paths import MAX_PATH_LENGTH, PathResolver

OUTSIDE = "a path in this call leads outside it"
_RELATIVE = "the gateway cannot tell where a relative path in this call leads, and an absolute path would do"
_UNCLEAR = "a path in this call has a character that a server may expand or decode"
_PROTECTED = "it leaves out the files that can run code or configure an agent, and hidden files that may"
_HARD_LINK = "a file in this call has a second name, which may be outside it"

# Some server expands, decodes or strips each of these.
_EXPANDED = re.compile(r"""[\\$`*?{}]|%[0-9a-f]{2}|^[\s"'~]|[\s"']$|^[^/]*:""", re.IGNORECASE)
# A `HEAD` makes a repository of any folder. The others configure a gateway, an agent, hooks or a CI service.
_CODE_RUNNING_FILE = re.compile(
    r"head|.*tidegate\.lock|(?:tidegate|lefthook.*|(?:azure|bitbucket)-pipelines)\.ya?ml|jenkinsfile|mise(?:\.\w+)?\.toml"
    r"|(?:mcp|opencode)\.jsonc?|.*\.code-workspace|(?:agents|claude|gemini)(?:\.\w+)?\.md"
)
# New apps bring new hidden files that run commands, so the harmless ones are listed. Gemini CLI takes its settings
# from `.env`, and an agent's own ignore file says what it may read.
_ORDINARY_DOTFILE = re.compile(
    r"\.(?:(?:git|docker|npm|prettier|eslint|stylelint|markdownlint|helm|vercel|gcloud|slug|hg|vscode)ignore"
    r"|editorconfig|gitattributes|gitkeep|keep|mailmap|git-blame-ignore-revs|nojekyll|browserslistrc"
    r"|env\.(?:example|sample|template|dist)|(?:python|node|ruby|java|go|terraform)-version|nvmrc"
    r"|(?:prettier|eslint|stylelint|babel|swc|jshint|coverage|pylint|shellcheck|codespell|commitlint)rc(?:\.(?:json5?|ya?ml|toml))?"
    r"|flake8|isort\.cfg|(?:ruff|rustfmt|typos)\.toml|clang-(?:format|tidy)"
    r"|(?:markdownlint|yamllint|golangci|rubocop|codecov|hadolint)(?:\.(?:jsonc?|ya?ml|toml))?)"
)
_GITHUB_TEMPLATE = re.compile(r"\.github/(?:issue_template/[\w-]+\.(?:md|ya?ml)|pull_request_template\.md)")


class CallPath(NamedTuple):
    """One path in a call's arguments."""

    text: str
    places: tuple[str, ...]
    """Every place that it may lead to, with the likeliest first. It is empty if that is not known."""
    is_literal: bool = False
    """Whether the server is known to take each character as it stands."""
    is_base: bool = False
    """Whether it only names the folder in which the tool works."""


def follow(text: str, bases: Sequence[str] | None, resolver: PathResolver, *, is_base: bool = False) -> tuple[str, ...]:
    """Return every place that a path may lead to. `bases` are where a relative one may start.

    With None, the server is not known to use this machine's files, so only a plain absolute path is followed.
    """
    if not (0 < len(text) <= MAX_PATH_LENGTH and text.isprintable()) or (bases is None and ".." in text.split("/")):
        return ()
    starts = [text] if text.startswith("/") else [posixpath.join(base, text) for base in bases or ()]
    if any(len(start) > MAX_PATH_LENGTH for start in starts):
        return ()
    places = [place for start in starts for place in sorted(resolver.resolve(start))]
    for parent, name in () if is_base else map(posixpath.split, starts):
        # A move or a delete acts on a symbolic link itself, and not on what it points to.
        places += (os.path.normpath(posixpath.join(place, name)) for place in resolver.resolve(parent))
    return tuple(dict.fromkeys(places))


def why_not_covered(folder: str, paths: Iterable[CallPath]) -> str | None:
    """Return why an allowance for the folder does not cover these paths, or None if it does. No paths are outside."""
    real = PurePosixPath(os.path.realpath(folder))
    problems = [_problem(folder, real, path) for path in paths] or [OUTSIDE]
    return OUTSIDE if OUTSIDE in problems else next(filter(None, problems), None)


def _problem(folder: str, real: PurePosixPath, path: CallPath) -> str | None:
    if not path.places:
        return _UNCLEAR if path.text.startswith("/") or not path.text else _RELATIVE
    inside = [PurePosixPath(place).relative_to(real) for place in path.places if Path(place).is_relative_to(real)]
    if len(inside) < len(path.places) and path.text != folder:
        return _RELATIVE if inside and not path.text.startswith("/") else OUTSIDE
    if not path.is_literal and _EXPANDED.search(path.text.removeprefix(folder)):
        return _UNCLEAR
    if any(map(_is_protected, inside)):
        return _PROTECTED
    return _HARD_LINK if any(map(_is_hard_link, path.places)) else None


def _is_protected(below: PurePosixPath) -> bool:
    *folders, name = [part.strip().lower() for part in below.parts] or [""]
    if _GITHUB_TEMPLATE.fullmatch(str(below).lower()):
        return False
    if any(part.startswith(".") for part in folders):
        return True
    return not _ORDINARY_DOTFILE.fullmatch(name) if name.startswith(".") else bool(_CODE_RUNNING_FILE.fullmatch(name))


def _is_hard_link(path: str) -> bool:
    """Whether a file has another name, which could be anywhere."""
    return os.path.isfile(path) and Path(path).stat().st_nlink > 1  # noqa: PTH113 (never raises)
