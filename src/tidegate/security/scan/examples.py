"""Recognises the keys that manuals print as examples. They have a real key's format, and open nothing."""

import re
from hashlib import sha256

# Digests, so that other people's scanners do not take this file for a leak.
_PUBLISHED = {
    # Stripe's API reference
    "2cafc0970149a84f3b9e62ea",
    "f2d6ca16515033e5dce14eba",
    # GitHub's manual, under any prefix
    "7e498f91828a193cac5ecbe7",
    # Google Cloud's page on API keys
    "ac9265e56c79b234607ec72c",
    # The signatures of the samples at jwt.io
    "051d093c4bdedbf23f905ad0",
    "eaa5581c2e8d2f4418f12e51",
    # The fixed keys of Azure's storage and Cosmos DB emulators
    "ed967197261c16a9ed0205f8",
    "eaa6a9190faf5587f487fe51",
    # RFC 6749
    "6c96130f130ab0d6d158397e",
    "00cf4c781dc37003f7c7dd7d",
    "ca7459e2b26776de081b9a07",
    # RFC 6750
    "b8e148545b13c78bc74da2f1",
    # RFC 7617, and `username:password`
    "d05f6bb1aa2e4ccd9e4a1d22",
    "aac751a0391bb84d588bf20d",
}
_WORD = re.compile(r"[\w+/-]++(?:\.[\w+/-]++)*+")
_OWN_PART = re.compile(r"gh[pousr]_(\w+)|eyJ[\w-]+\.eyJ[\w-]+\.([\w-]+)")
_ALPHABETS = "01234567890 abcdefghijklmnopqrstuvwxyz"
_MIN_RUN = 5
_MAX_LENGTH = 1_000


def without_examples(text: str) -> str:
    """Replace each example key in a candidate with a placeholder. One that is joined to other text stays."""
    if len(text) > _MAX_LENGTH:
        return text
    return _WORD.sub(lambda word: "example" if _is_published(word[0]) or _is_counting(word[0]) else word[0], text)


def _is_published(word: str) -> bool:
    if found := _OWN_PART.fullmatch(word):
        word = found[found.lastindex or 0]
    return sha256(word.encode()).hexdigest()[:24] in _PUBLISHED


def _is_counting(word: str) -> bool:
    """Whether all after a key's prefix only counts, as in `sk-1234567890abcdef`."""
    body = re.sub("[_-]", "", re.sub(r"\A(?:[a-z]{2,6}[_-]){1,2}", "", word)).lower()
    starts = range(len(body) - _MIN_RUN + 1)
    counted = {
        at for start in starts if body[start : start + _MIN_RUN] in _ALPHABETS for at in range(start, start + _MIN_RUN)
    }
    return len(body) >= 16 and len(body) - len(counted) < _MIN_RUN
