"""The names under which a server's tools and prompts appear among everyone else's.

A name depends on nothing but the prefix, the original name and the length budget, so adding,
removing or reordering servers renames nothing. Whatever had to be altered ends in a digest of
what it was, which keeps `a.b` apart from `a_b`.
"""

import hashlib
import re

SEPARATOR = "__"
PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
"""What the API of every model takes."""

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")
_SAFE_PREFIX = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_DIGEST_LENGTH = 8
_SHORT_STEM_LENGTH, _TINY_STEM_LENGTH = 12, 2
_SHORT_STEM_MIN_BUDGET = 32


def public_name(prefix: str, name: str, budget: int) -> str:
    if not prefix:
        return name
    plain = prefix + SEPARATOR + name
    if len(plain) <= budget and _SAFE_PREFIX.fullmatch(prefix) and not _UNSAFE.search(name):
        return plain
    suffix = "_" + _digest(f"{len(prefix)}:{prefix}{name}")
    room = budget - len(suffix)
    # The tool's name tells a model more than the server's, so the prefix gives way first.
    stem, short_stem = stems_for_budget(prefix, budget)
    readable = SEPARATOR + _UNSAFE.sub("_", name)
    if len(stem + readable) > room:
        stem = short_stem
    return (stem + readable)[:room] + suffix


def safe_name(name: str, budget: int, salt: str = "") -> str:
    """In place of a name that is too long, or has characters that a model's API refuses."""
    return f"{_UNSAFE.sub('_', name)[: budget - _DIGEST_LENGTH - 1]}_{_digest(name + salt)}"


def stems_for_budget(prefix: str, budget: int) -> tuple[str, str]:
    """The two stems in use under a budget. The shorter always leaves room for the separator."""
    stem, short, tiny = stems(prefix)
    return stem, short if budget >= _SHORT_STEM_MIN_BUDGET else tiny


def stems(prefix: str) -> tuple[str, str, str]:
    """What may stand before the separator in this prefix's names: in full, and cut short."""
    stem = re.sub("_+", "_", _UNSAFE.sub("_", prefix)).strip("_") or "server"
    return stem, stem[:_SHORT_STEM_LENGTH].rstrip("_"), stem[:_TINY_STEM_LENGTH].rstrip("_")


def prefix_label(prefix: str) -> str:
    """The prefix as one part of a URI, different for each prefix even where case is ignored."""
    if _SAFE_PREFIX.fullmatch(prefix) and prefix == prefix.lower():
        return prefix
    return f"{stems(prefix)[0].lower()}.{_digest(prefix)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
