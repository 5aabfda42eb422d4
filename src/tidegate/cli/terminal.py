"""Prints results on stdout, for people and for scripts, and asks for confirmation.

Control characters in others' text never reach a terminal. Messages for stderr go through `runtime/serving/logs.py`.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import typer

from tidegate.core.errors import UserError
from tidegate.core.text import printable, printable_multiline
from tidegate.core.wire.codec import Object, encode, indented
from tidegate.core.wire.content import is_media, is_only_structured


def show(text: str) -> None:
    """Print a result. Control characters are escaped for a terminal, and a pipe gets the text as it is."""
    shown = printable_multiline(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def show_json(value: Any) -> None:
    _show_json_text(indented(value))


def show_json_line(value: Any) -> None:
    _show_json_text(encode(value))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def show_escaped(text: str) -> None:
    """Print a result with control characters escaped even in a pipe, as for a CI log that people read."""
    show(printable_multiline(text))


def show_content(result: Object, show_text: Callable[[str], None] = show) -> None:
    """Print a tool's result: text blocks as text, and anything else as JSON."""
    for block in result["content"]:
        if block["type"] == "text":
            show_text(block["text"])
        else:
            show_json(block)
    if is_only_structured(result) and not any(map(is_media, result["content"])):
        show_json(result["structuredContent"])


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def confirm(question: str, yes: bool) -> bool:
    """Ask the user, unless `--yes` was given. Fails if there is no terminal to ask at."""
    if not yes and not sys.stdin.isatty():
        raise UserError("There is no terminal to ask at. Give --yes to make this change.")
    return yes or typer.confirm(question, default=True, err=True)


def _show_json_text(text: bytes) -> None:
    # JSON escapes only some control characters. Escaping the rest changes no value.
    show(re.sub("[^\n -~]", lambda found: _escape_if_control(found[0]), text.decode()))


def _escape_if_control(character: str) -> str:
    return character if printable(character) == character else json.dumps(character)[1:-1]
