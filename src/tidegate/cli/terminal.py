"""Writing for people and for scripts. What others wrote cannot act on the terminal."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from tidegate.core.text import printable
from tidegate.wire.codec import encode


def say(text: str = "") -> None:
    print(_harmless(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """A result. Only a terminal needs protecting from it, and a pipe gets it as it is."""
    shown = _harmless(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace") + b"\n")


def show_json(value: Any) -> None:
    text = encode(value)
    # Half a surrogate pair is printed unindented rather than changed.
    with suppress(msgspec.DecodeError):
        text = msgspec.json.format(text, indent=2)
    # JSON escapes only some controls. Escaping the rest changes no value.
    show(
        "".join(c if c == "\n" or printable(c) == c else json.dumps(c)[1:-1] for c in text.decode())
    )


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def send_logs_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")


def _harmless(text: str) -> str:
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
