"""Asking before a file of the user's is changed.

Writing for people and for scripts. What others wrote cannot act on the terminal.
"""

import json
import logging
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import printable, printable_multiline
from tidegate.core.wire.codec import encode, indented
from tidegate.runtime.serving.logs import JsonFormatter, event_log, redact_secrets

_stderr_handler = logging.StreamHandler()


def eprint(text: str = "", *, level: str = "info", is_logged: bool = False) -> None:
    """What is logged too is not said twice where stderr is the log."""
    if json_logs_enabled():
        if is_logged or not text.strip():
            return
        text = json.dumps({"time": timestamp(), "level": level, "message": text.strip()})
    with suppress(OSError):  # A gateway goes on serving when nobody reads its log.
        print(printable_multiline(text), file=sys.stderr, flush=True)


def enable_json_logs() -> None:
    _stderr_handler.setFormatter(JsonFormatter())


def json_logs_enabled() -> bool:
    return isinstance(_stderr_handler.formatter, JsonFormatter)


def show(text: str) -> None:
    """A result. Only a terminal needs protecting from it, and a pipe gets it as it is."""
    shown = printable_multiline(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def show_json(value: Any) -> None:
    _show_json_text(indented(value))


def show_json_line(value: Any) -> None:
    _show_json_text(encode(value))


def _show_json_text(text: bytes) -> None:
    # JSON escapes only some controls. Escaping the rest changes no value.
    show(re.sub("[^\n -~]", lambda found: _escape_if_control(found[0]), text.decode()))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def show_escaped(text: str) -> None:
    """For a result that is read by people even when it is piped, as into a CI log."""
    show(printable_multiline(text))


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def send_logs_to_stderr() -> None:
    _stderr_handler.setFormatter(_SanitizingFormatter())
    _stderr_handler.addFilter(lambda record: record.name != event_log.name or json_logs_enabled())
    logging.basicConfig(level=logging.WARNING, handlers=[_stderr_handler])


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_multiline(redact_secrets(super().format(record)))


def _escape_if_control(character: str) -> str:
    return character if printable(character) == character else json.dumps(character)[1:-1]


Yes = Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")]


def confirm(question: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise UserError("There is no terminal to ask at. Give --yes to make this change.")
    return yes or typer.confirm(question, default=True, err=True)
