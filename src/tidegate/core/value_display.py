"""Shows a JSON value to a person, as lines in which nothing can hide or pass for something else."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tidegate.core.text import escape_invisible

_LONG_BLANK = re.compile(" {40,}")


def flatten_fields(value: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield the path of each leaf value, with its lines."""
    if type(value) is dict and value:
        for key, part in value.items():
            name = key if re.fullmatch(r"[\w$/-]+", key) else json.dumps(key, ensure_ascii=False)
            yield from flatten_fields(part, f"{path}.{name}" if path else name)
    elif type(value) is list and value:
        for position, item in enumerate(value):
            yield from flatten_fields(item, f"{path}[{position}]")
    elif type(value) is str and value.strip():
        yield escape_invisible(path), list(_display_lines(value))
    else:
        yield escape_invisible(path), [json.dumps(value, default=str)]


def diff_lines(value: Any) -> list[str]:
    """Return every line with its path in front, so that a diff can be read without its context."""
    return [f"{path}: {line}" for path, lines in sorted(flatten_fields(value)) for line in lines]


def quoted_lines(value: Any) -> list[str]:
    """Return the fields with a bar before each line of text, so that none can pass for the gateway's own."""
    fields = flatten_fields(value)
    return [line for path, texts in fields for line in (f"  {path}", *(f"    | {text}" for text in texts))]


def one_line(text: str) -> str:
    """Escape a text into one line, in which a line break is a sign and a long run of blanks is a count."""
    shown = escape_invisible(text.replace("\r\n", "\n").replace("\n", "↵").replace("\t", " "))
    return _LONG_BLANK.sub(lambda run: f" [{len(run[0])} spaces] ", shown)


def _display_lines(text: str) -> Iterator[str]:
    """Escape a text's lines. Long runs of blanks are replaced by a count, or they could push the rest out of sight."""
    blank = 0
    for line in text.replace("\r\n", "\n").split("\n"):
        if not line.strip(" \t"):
            blank += 1
            continue
        yield from [""] * blank if blank < 3 else [f"[{blank} blank lines]"]
        blank, shown = 0, escape_invisible(line.replace("\t", "    "))
        yield _LONG_BLANK.sub(lambda run: f" [{len(run[0])} spaces] ", shown)
