"""Whether a pattern of a rule, profile or block covers a tool, prompt or resource."""

import posixpath
import re
from urllib.parse import unquote

from tidegate.config.model import Pattern
from tidegate.core import globs
from tidegate.core.subject import Subject

_PARTS = re.compile(r"([^:/?#]*:(?://[^/?#]*)?)?([^?#]*)(.*)", re.DOTALL)
_IGNORED_BY_PARSERS = re.compile(r"[\t\r\n]|^[\x00- ]+|[\x00- ]+$")
_MOST_DECODINGS = 4


def grants(pattern: Pattern, subject: Subject) -> bool:
    """For an `allow`: it covers a URI however a server may read it."""
    if pattern.kind != "resource" or subject.kind not in ("resource", "template"):
        return _covers_name(pattern, subject)
    if subject.kind == "template":
        fixed, wanted = subject.name.partition("{")[0], pattern.glob.partition("*")[0]
        return fixed.startswith(wanted) or wanted.startswith(fixed)
    return globs.matches(pattern.glob, subject.name) and globs.matches(
        "".join(_resolved(pattern.glob)), "".join(_resolved(subject.name))
    )


def forbids(pattern: Pattern, subject: Subject) -> bool:
    """For a `deny`: it covers a URI in any way in which a server may read it."""
    if pattern.kind != "resource" or subject.kind not in ("resource", "template"):
        return _covers_name(pattern, subject)
    glob = "".join(_resolved(pattern.glob)).casefold()
    path, rest = _resolved(subject.name)
    readings = {subject.name, path + rest, path, path.rstrip("/"), path + "/"}
    return globs.matches(pattern.glob, subject.name) or any(
        globs.matches(glob, reading.casefold()) for reading in readings
    )


def covers(wider: Pattern, other: Pattern) -> bool:
    is_akin = wider.kind == other.kind or (
        wider.kind == "named" and other.kind in ("tool", "prompt")
    )
    return wider.kind == "any" or (is_akin and globs.matches(wider.glob, other.glob))


def readings_of(uri: str) -> list[str]:
    """As it is written, and as a server may read it."""
    return list(dict.fromkeys([uri, "".join(_resolved(uri))]))


def _covers_name(pattern: Pattern, subject: Subject) -> bool:
    is_named = pattern.kind == "named" and subject.kind in ("tool", "prompt")
    return pattern.kind == "any" or (
        (is_named or pattern.kind == subject.kind) and globs.matches(pattern.glob, subject.name)
    )


def _resolved(uri: str) -> tuple[str, str]:
    """Decoded and without dot segments: up to the end of its path, and the rest."""
    parts = _PARTS.fullmatch(_IGNORED_BY_PARSERS.sub("", uri))
    assert parts
    origin, path, rest = (_decoded(part or "") for part in parts.groups())
    origin = origin.lower()
    if origin in ("file:", "file://localhost"):
        origin = "file://"
    if path:
        tidy = posixpath.normpath(re.sub(r"[/\\]+", "/", path))
        path = tidy + "/" if path.endswith("/") and tidy != "/" else tidy
    return origin + path, rest


def _decoded(text: str) -> str:
    for _ in range(_MOST_DECODINGS):
        text = unquote(text)
    return text
