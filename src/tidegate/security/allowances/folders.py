"""Follows the paths in a call, and decides whether an allowance for a folder covers them."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tidegate.core.paths import MAX_PATH_LENGTH, PathResolver
from tidegate.security.allowances.protected_files import ProtectedFiles

OUTSIDE = "a path in this call leads outside it"
_RELATIVE = "the gateway cannot tell where a relative path in this call leads, and an absolute path would do"
_UNCLEAR = "a path in this call has a character that a server may expand or decode"
_PROTECTED = "it leaves out the files that can run code or configure an agent, and hidden files that may"
_HARD_LINK = "a file in this call has a second name, which may be outside it"

# Some server expands, decodes or strips each of these.
_EXPANDED = re.compile(r"""[\\$`*?{}]|%[0-9a-f]{2}|^[\s"'~]|[\s"']$|^[^/]*:""", re.IGNORECASE)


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
    protected = ProtectedFiles(real := Path(os.path.realpath(folder)))
    problems = [_problem(folder, real, protected, path) for path in paths] or [OUTSIDE]
    return OUTSIDE if OUTSIDE in problems else next(filter(None, problems), None)


def _problem(folder: str, real: Path, protected: ProtectedFiles, path: CallPath) -> str | None:
    if not path.places:
        return _UNCLEAR if path.text.startswith("/") or not path.text else _RELATIVE
    inside = [place for place in map(Path, path.places) if place.is_relative_to(real)]
    if len(inside) < len(path.places) and path.text != folder:
        return _RELATIVE if inside and not path.text.startswith("/") else OUTSIDE
    if not path.is_literal and _EXPANDED.search(path.text.removeprefix(folder)):
        return _UNCLEAR
    if any(place in protected for place in inside):
        return _PROTECTED
    return _HARD_LINK if any(map(_is_hard_link, path.places)) else None


def _is_hard_link(path: str) -> bool:
    """Whether a file has another name, which could be anywhere."""
    return os.path.isfile(path) and Path(path).stat().st_nlink > 1  # noqa: PTH113 (never raises)
