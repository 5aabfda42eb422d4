"""Lints for names that clients refuse, and the splitting of a name into words."""

import re
from collections.abc import Iterable, Iterator

from tidegate.catalog.public_names import PARAMETER_NAME
from tidegate.config.limits import Limits
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names

_MAX_NAME_LENGTH = 64
_ILLEGAL_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")


def check_name(name: str, parameters: Iterable[str]) -> Iterator[LintIssue]:
    if illegal := _ILLEGAL_CHARACTER.findall(name):
        yield LintIssue(LintCode.ILLEGAL_NAME, f"its name holds {quote_names(illegal)}, which clients refuse")
    length = f"its name has {len(name):,} characters"
    if len(name) > _MAX_NAME_LENGTH:
        yield LintIssue(LintCode.ILLEGAL_NAME, f"{length}, and model APIs take {_MAX_NAME_LENGTH}")
    elif len(name) > Limits.max_name:
        yield LintIssue(LintCode.LONG_NAME, f"{length}, so a prefix takes it past {_MAX_NAME_LENGTH}")
    if invalid := [parameter for parameter in parameters if not PARAMETER_NAME.fullmatch(parameter)]:
        yield LintIssue(LintCode.PARAMETER_NAME, f"some model APIs refuse the parameter name {quote_names(invalid)}")


def split_words(text: str) -> list[str]:
    return _WORD.findall(_CAMEL_BOUNDARY.sub("_", text).lower())
