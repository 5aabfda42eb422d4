"""When two names of a user or group are the same."""

from functools import lru_cache

MAX_NAME_LENGTH = 256


def fold_case(name: str) -> str:
    """In lower case, but not where that would turn a look-alike, such as the Kelvin sign, to k."""
    return name.lower() if name.isascii() else "".join(map(_fold_letter, name))


def is_valid_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()


@lru_cache(maxsize=4096)
def _fold_letter(letter: str) -> str:
    return letter.lower() if letter.lower().upper() == letter else letter


def normalize_spaces(name: str) -> str:
    """With plain spaces for the no-break ones that pasted names have, and none at its ends."""
    return name.replace("\xa0", " ").replace("\u202f", " ").strip()
