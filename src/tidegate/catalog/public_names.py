"""The public names of a server's tools and prompts, which are unique across servers.

A name depends only on the prefix, the original name and the length budget, so adding, removing or reordering servers
renames nothing. A name that had to be altered ends in a digest of the original, which keeps `a.b` apart from `a_b`.
"""

import hashlib
import re

SEPARATOR = "__"
PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
"""The parameter names that every model's API accepts."""

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")
_SAFE_PREFIX = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_DIGEST_LENGTH = 8
_SHORT_STEM_LENGTH, _TINY_STEM_LENGTH = 12, 2
_SHORT_STEM_MIN_BUDGET = 32


def public_name(prefix: str, name: str, budget: int) -> str:
    """Return `prefix__name`, made safe and cut to `budget` characters if need be. With no prefix, return the name."""
    if not prefix:
        return name
    plain = prefix + SEPARATOR + name
    if len(plain) <= budget and _SAFE_PREFIX.fullmatch(prefix) and not _UNSAFE.search(name):
        return plain
    suffix = "_" + _digest(f"{len(prefix)}:{prefix}{name}")
    room = budget - len(suffix)
    # The tool's name says more to a model than the server's, so the prefix is shortened first.
    stem, short_stem = stems_for_budget(prefix, budget)
    readable = SEPARATOR + _UNSAFE.sub("_", name)
    if len(stem + readable) > room:
        stem = short_stem
    return (stem + readable)[:room] + suffix


def safe_name(name: str, budget: int, salt: str = "") -> str:
    """Return a substitute for a name that is too long, or has characters that a model's API refuses."""
    return f"{_UNSAFE.sub('_', name)[: budget - _DIGEST_LENGTH - 1]}_{_digest(name + salt)}"


def stems_for_budget(prefix: str, budget: int) -> tuple[str, str]:
    """Return the full and the short stem used under a budget. The short one always leaves room for the separator."""
    stem, short, tiny = stems(prefix)
    return stem, short if budget >= _SHORT_STEM_MIN_BUDGET else tiny


def stems(prefix: str) -> tuple[str, str, str]:
    """Return each form that a prefix can take before the separator: full, short and tiny."""
    stem = re.sub("_+", "_", _UNSAFE.sub("_", prefix)).strip("_") or "server"
    return stem, stem[:_SHORT_STEM_LENGTH].rstrip("_"), stem[:_TINY_STEM_LENGTH].rstrip("_")


def prefix_label(prefix: str) -> str:
    """Return the prefix as one part of a URI. Different prefixes give different labels, even if case is ignored."""
    if _SAFE_PREFIX.fullmatch(prefix) and prefix == prefix.lower():
        return prefix
    return f"{stems(prefix)[0].lower()}.{_digest(prefix)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
