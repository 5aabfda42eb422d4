"""Matches the patterns of access rules and profiles against tools, prompts and resources."""

import posixpath
import re
from urllib.parse import unquote

from tidegate.config.access import AccessPattern
from tidegate.core import globs
from tidegate.core.call import Subject

_PARTS = re.compile(r"([^:/?#]*:(?://[^/?#]*)?)?([^?#]*)(.*)", re.DOTALL)
_IGNORED_BY_PARSERS = re.compile(r"[\t\r\n]|^[\x00- ]+|[\x00- ]+$")
_MAX_DECODE_PASSES = 4


def matches_allow(pattern: AccessPattern, subject: Subject) -> bool:
    """Whether an `allow` pattern covers the subject. A URI must match both as written and as a server may read it."""
    if pattern.kind != "resource" or subject.kind not in ("resource", "template"):
        return _matches_name(pattern, subject)
    if subject.kind == "template":
        template_prefix, glob_prefix = subject.name.partition("{")[0], pattern.glob.partition("*")[0]
        return template_prefix.startswith(glob_prefix) or glob_prefix.startswith(template_prefix)
    return globs.matches(pattern.glob, subject.name) and globs.matches(
        "".join(_normalize_uri(pattern.glob)), "".join(_normalize_uri(subject.name))
    )


def matches_deny(pattern: AccessPattern, subject: Subject) -> bool:
    """Whether a `deny` pattern covers the subject. It is enough that one way of reading a URI matches."""
    if pattern.kind != "resource" or subject.kind not in ("resource", "template"):
        return _matches_name(pattern, subject)
    glob = "".join(_normalize_uri(pattern.glob)).casefold()
    path, rest = _normalize_uri(subject.name)
    variants = {subject.name, path + rest, path, path.rstrip("/"), path + "/"}
    is_as_written = globs.matches(pattern.glob, subject.name)
    return is_as_written or any(globs.matches(glob, variant.casefold()) for variant in variants)


def subsumes(wider: AccessPattern, other: AccessPattern) -> bool:
    """Whether `wider` covers all that `other` does."""
    is_same_kind = wider.kind == other.kind or (wider.kind == "named" and other.kind in ("tool", "prompt"))
    return wider.kind == "any" or (is_same_kind and globs.matches(wider.glob, other.glob))


def uri_variants(uri: str) -> list[str]:
    """Return a URI as it is written, and as a server may read it."""
    return list(dict.fromkeys([uri, "".join(_normalize_uri(uri))]))


def _matches_name(pattern: AccessPattern, subject: Subject) -> bool:
    is_same_kind = pattern.kind == subject.kind or (pattern.kind == "named" and subject.kind in ("tool", "prompt"))
    return pattern.kind == "any" or (is_same_kind and globs.matches(pattern.glob, subject.name))


def _normalize_uri(uri: str) -> tuple[str, str]:
    """Decode a URI and remove its dot segments. Returns the part up to the end of the path, and the rest."""
    parts = _PARTS.fullmatch(_IGNORED_BY_PARSERS.sub("", uri))
    assert parts
    origin, path, rest = (_percent_decode(part or "") for part in parts.groups())
    origin = origin.lower()
    if origin in ("file:", "file://localhost"):
        origin = "file://"
    if path:
        tidy = posixpath.normpath(re.sub(r"[/\\]+", "/", path))
        path = tidy + "/" if path.endswith("/") and tidy != "/" else tidy
    return origin + path, rest


def _percent_decode(text: str) -> str:
    for _ in range(_MAX_DECODE_PASSES):
        text = unquote(text)
    return text
