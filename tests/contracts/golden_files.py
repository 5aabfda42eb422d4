"""Compares text with a file in `golden/`, or writes that file if UPDATE_GOLDEN is set."""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).with_name("golden")


def check_lines(name, lines):
    lines = list(lines)
    assert lines
    if os.environ.get("UPDATE_GOLDEN"):
        (FOLDER / name).write_text("".join(f"{line}\n" for line in lines))
    expected = (FOLDER / name).read_text().splitlines()
    assert lines == expected, "If you meant this change, run again with UPDATE_GOLDEN=1."


def check_schema(name, value):
    text = json.dumps(_without_descriptions(value), indent=1, sort_keys=True)
    check_lines(name, text.splitlines())


def _without_descriptions(value):
    if isinstance(value, list):
        return list(map(_without_descriptions, value))
    if not isinstance(value, dict):
        return value
    return {
        key: _without_descriptions(inner)
        for key, inner in value.items()
        if not (key == "description" and isinstance(inner, str))  # A property may have that name.
    }
