"""Which of a call's arguments are paths."""

import re
from collections.abc import Iterator
from typing import Any

_PATH_WORDS = re.compile(
    "[a-z]*(?:paths?|(?<!pro)files?|filenames?|dirs?|directory|directories|folders?)"
    "|root|cwd|source|src|destination|dest|dst|target"
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")


def paths_in(value: Any, name: str = "") -> Iterator[Any]:
    """The values of arguments, at any depth, whose names say that they are paths."""
    if type(value) is dict:
        if is_for_paths(name) and not any(map(is_for_paths, value)):
            yield ""  # A path is in there somewhere, and this is under no folder.
        for key, part in value.items():
            yield from paths_in(part, key)
    elif type(value) is list:
        for item in value:
            yield from paths_in(item, name)
    elif type(value) is str and is_for_paths(name):
        yield value


def is_for_paths(name: str) -> bool:
    return any(_PATH_WORDS.fullmatch(word.lower()) for word in _WORD.findall(name[:100]))
