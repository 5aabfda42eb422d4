"""When two names of a user or group are the same."""

from functools import lru_cache

LONGEST = 256


def folded(name: str) -> str:
    """In lower case, but not where that would turn a look-alike, such as the Kelvin sign, to k."""
    return name.lower() if name.isascii() else "".join(map(_folded_letter, name))


def is_well_formed(name: str) -> bool:
    return 0 < len(name) <= LONGEST and name.isprintable() and name == name.strip()


@lru_cache(maxsize=4096)
def _folded_letter(letter: str) -> str:
    return letter.lower() if letter.lower().upper() == letter else letter


def spaced(name: str) -> str:
    """With plain spaces for the no-break ones that pasted names have, and none at its ends."""
    return name.replace("\xa0", " ").replace("\u202f", " ").strip()
