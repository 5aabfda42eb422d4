"""The pieces that findings are written with."""

import re
from collections.abc import Collection
from io import StringIO
from textwrap import indent

from ruamel.yaml import YAML

from tidegate.core.advice import Advice, Level
from tidegate.core.text import join_limited, printable
from tidegate.wire.codec import Object

MAX_NAMES = 20

_NEXT_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z`])")


def advice_from_message(
    level: Level, code: str, subject: str, message: str, default_fix: str
) -> Advice:
    """The gateway's own messages give the cause, and then the remedy if they know one."""
    problem, *remedy = _NEXT_SENTENCE.split(message.removesuffix(".") + ".", maxsplit=1)
    return Advice(level, code, subject, problem, remedy[0] if remedy else default_fix)


def join_names(names: Collection[str]) -> str:
    return join_limited(names, MAX_NAMES, printable)


def as_yaml(settings: Object) -> str:
    """Set off on lines of its own, to follow a colon."""
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.width = 1000
    writer.dump(settings, text)
    return "\n" + indent(text.getvalue().rstrip(), "  ")


def server_yaml(name: str, **settings: object) -> str:
    return as_yaml({"servers": {name: settings}})
