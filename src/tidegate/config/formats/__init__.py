"""Parses JSON, TOML and YAML into trees of `Node`.

The format is detected from the text before the file's suffix, and only that format's parser is imported. Every node
knows its line, and every scalar keeps its spelling.
"""

import re
from pathlib import Path
from typing import Literal

from tidegate.config.document import ConfigError, Node

FileFormat = Literal["json", "toml", "yaml"]

_MAX_BYTES = 100_000_000
_FIRST_STATEMENT = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_TOML_OPENING = re.compile(r"""\[+[\w."' -]+\]|\[\w+\.|[\w."'-]+ *=""")
_JSON_OPENING = re.compile(r'\s*\{\s*["/]')
_YAML_OPENING = re.compile(r"---|[\w-]+:")
_PASTE_MISTAKES = (
    ("^```", "a Markdown fence", "Remove it, and the one that closes it"),
    ("(^|[:=,]) *\xa0|\xa0[:=]", "a no-break space", "Replace it with an ordinary space"),
    ("(^|[:=,{[]) *[\u201c\u201d]", "curly quotes", 'Replace them with straight ones (")'),
)


def read_text(path: Path) -> str:
    """Read a file as text. An `OSError` is left to the caller, who can better explain it."""
    return decode(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ConfigError(path, None, "the file is over 100 MB", "Check that it is the right one")
    return data


def decode(path: Path, data: bytes) -> str:
    """Decode UTF-8, dropping a byte order mark and turning every line ending into LF."""
    try:
        return re.sub("\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(path, line, "this is not UTF-8 text", "Save the file as UTF-8") from None


def parse(path: Path, text: str, file_format: FileFormat | None = None) -> tuple[Node, FileFormat]:
    """Parse text in the given format, or else in the detected one, and return the root with that format."""
    opening = _FIRST_STATEMENT.search(text)
    if opening is None:
        raise ConfigError(path, 1, "the file is empty", "Add a server under `servers`")
    file_format = file_format or _detect_format(path, opening[1])
    try:
        return _parse_as(file_format, path, text), file_format
    except ConfigError:
        # YAML in flow style starts with a brace too.
        if file_format == "json" and path.suffix in (".yaml", ".yml") and opening[1][0] == "{":
            try:
                return _parse_as("yaml", path, text), "yaml"
            except ConfigError:
                if not _JSON_OPENING.match(text):
                    raise
        raise


def _detect_format(path: Path, opening: str) -> FileFormat:
    if opening.startswith(("{", "//", "/*")):
        return "json"
    if _TOML_OPENING.match(opening):
        return "toml"
    if _YAML_OPENING.match(opening):
        return "yaml"
    by_suffix: dict[str, FileFormat] = {".json": "json", ".jsonc": "json", ".toml": "toml"}
    return by_suffix.get(path.suffix, "yaml")


def _parse_as(file_format: FileFormat, path: Path, text: str) -> Node:
    # Imported late, so that a run loads only the parser that it needs.
    if file_format == "json":
        from tidegate.config.formats.jsonc import parse as parser
    elif file_format == "toml":
        from tidegate.config.formats.toml import parse as parser
    else:
        from tidegate.config.formats.yaml import parse as parser
    try:
        return parser(path, text)
    except RecursionError:
        raise ConfigError(path, 1, "the file is nested too deeply", "Flatten it") from None
    except ConfigError as error:
        raise _paste_error(path, text, error.line or 1) or error from None


def _paste_error(path: Path, text: str, line: int) -> ConfigError | None:
    """Explain a syntax error by a mistake of pasting from a web page, if its line or the one before has one."""
    for number, content in list(enumerate(text.split("\n"), 1))[max(line - 2, 0) : line]:
        for pattern, cause, remedy in _PASTE_MISTAKES:
            if re.search(pattern, content):
                return ConfigError(path, number, f"the line has {cause}", remedy)
    return None
