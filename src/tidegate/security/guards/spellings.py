"""Finds undeclared keys that a server could take for an argument which a guard has checked.

Go's and .NET's parsers ignore case. Protobuf and pydantic's aliases take `dryRun` for `dry_run`.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from tidegate.catalog.arguments import ArgumentChecker
from tidegate.config.conditions import Condition
from tidegate.core.wire.codec import Object

_FIELD_OR_TEXT = re.compile(r"""\.\s*(\w++)(?!\s*\()|"([^"]*)"|'([^']*)'""")


def key_evading_condition(condition: Condition, checker: ArgumentChecker, arguments: Object) -> str | None:
    """Return a key that respells an argument of the condition, which finds arguments only by their exact names."""
    names, spellings = names_in(condition.source), _spellings_in(condition.source)
    if (read := condition.argument_names) is not None:
        arguments = {key: value if key in read else None for key, value in arguments.items()}
    return _find_undeclared_key(checker, arguments, lambda k: k not in names and _normalize_key(k) in spellings)


def key_evading_destinations(paths: Iterable[str], checker: ArgumentChecker, arguments: Object) -> str | None:
    """Return a key that respells a destination. The flow guard finds `Reply_To` for `reply_to`, but not `replyTo`."""
    names = {name.casefold() for path in paths for name in re.split(r"[.+]", path)}
    spellings = set(map(_normalize_key, names))
    return _find_undeclared_key(
        checker, arguments, lambda key: key.casefold() not in names and _normalize_key(key) in spellings
    )


@lru_cache(maxsize=1_024)
def names_in(condition: str) -> frozenset[str]:
    """Return the fields and string literals of a condition, any of which may be an argument's key."""
    return frozenset(map("".join, _FIELD_OR_TEXT.findall(condition)))


@lru_cache(maxsize=1_024)
def _spellings_in(condition: str) -> frozenset[str]:
    return frozenset(map(_normalize_key, names_in(condition))) - {""}


def _find_undeclared_key(checker: ArgumentChecker, arguments: Object, is_variant: Callable[[str], bool]) -> str | None:
    keys: set[str] = set()
    values: list[Any] = [arguments]
    for value in values:
        if type(value) is dict:
            keys.update(value)
            values += value.values()
        elif type(value) is list:
            values += value
    # The schema is read only for a call that has such a key.
    suspects = set(filter(is_variant, keys))
    found = checker.undeclared_keys(arguments) if suspects else ()
    return next((key for key in found if key in suspects), None)


def _normalize_key(name: str) -> str:
    folded = name.replace("\u0130", "i").upper().casefold()
    return folded.replace("_", "").replace("-", "")
