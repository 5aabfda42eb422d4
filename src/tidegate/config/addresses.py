"""Where a server is: a command to start, or a URL to reach."""

import io
import os.path
import re
import shlex
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from tidegate.config.document import Node
from tidegate.config.model import Command
from tidegate.config.variables import Variables

_LOCAL_TYPES = ("stdio", "local")
_REMOTE_TYPES = ("http", "https", "sse", "streamablehttp", "streamable", "remote")
HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def check_transport(entry: Node, command: Node | None, url: Node | None) -> None:
    """An entry has one address, and its `type`, if it gives one, agrees."""
    if command and url:
        raise url.error(f"server {entry.label} has both `command` and {url.label}", "Keep one")
    if not command and not url:
        raise entry.error(f"server {entry.label} has no `command` or `url`", "Give it one of them")
    if declared := entry.get("type"):
        word = re.sub("[-_ ]", "", declared.scalar().lower())
        if word not in _LOCAL_TYPES + _REMOTE_TYPES:
            raise declared.error(
                f"server {entry.label} has a `type` that is not supported", "Use stdio, http or sse, or leave it out"
            )
        if (word in _LOCAL_TYPES) != bool(command):
            raise declared.error(
                f"the `type` of server {entry.label} does not go with its " + ("`command`" if command else "`url`"),
                "Remove `type`",
            )


def read_command(
    program: Node, args: Iterable[str], env: Mapping[str, str | None], cwd: Node | None, variables: Variables
) -> Command:
    folder = variables.path(cwd) if cwd else variables.folder
    name = variables.expand_home(variables.text(program).strip())
    if not name or program.kind != "string":
        raise program.error(f"{program.label} names no program", "Give its name or path as text")
    args = list(args)
    if not args and " " in program.raw_text and not os.path.exists(folder / name):  # noqa: PTH110
        name, *args = _split_command_line(program, name)
    if not variables.has_placeholder(name[:2]):
        name = _resolve_program(name, folder)
    return Command(name, tuple(map(variables.expand_home, args)), env, folder)


def _split_command_line(program: Node, line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise program.error(f"{program.label} has an unclosed quote", "Move the arguments into `args`") from None


def _resolve_program(name: str, folder: Path) -> str:
    # Links are not followed: a virtual environment's `python` is one.
    return str(folder / name) if "/" in name else name


def read_env(members: Iterable[Node], variables: Variables) -> dict[str, str | None]:
    return {
        validate_env_name(member, member.name): None if member.kind == "null" else variables.env_value(member)
        for member in members
    }


def read_env_file(node: Node | None, variables: Variables) -> dict[str, str | None]:
    if node is None:
        return {}
    from dotenv import dotenv_values

    text = variables.read_file(node, variables.path(node))
    return {
        validate_env_name(node, name): variables.record_lookup(name, value)
        for name, value in dotenv_values(stream=io.StringIO(text), interpolate=False).items()
        if value is not None
    }


def validate_env_name(node: Node, name: str) -> str:
    if not re.fullmatch("[^=\x00\ud800-\udfff]+", name):
        raise node.error("a variable's name is empty, or holds `=` or a NUL", "Give the name and value apart")
    return name


def validate_header(node: Node, name: str, value: str) -> tuple[str, str]:
    if not HEADER_NAME.fullmatch(name):
        raise node.error(
            "a header's name is not valid", "Use letters, digits and hyphens, and give the value apart from the name"
        )
    value = value.strip()
    if not value.replace("\t", " ").isprintable():
        raise node.error(f"the header `{name}` holds a line break or an invisible character", "Type it again")
    return name, value


def read_headers(members: Iterable[Node], variables: Variables) -> dict[str, str]:
    headers: dict[str, str] = {}
    for member in members:
        # The name comes first: a mistyped one may hold the value, and must not be shown.
        name, _ = validate_header(member, member.name, "")
        if name.lower() in map(str.lower, headers):
            raise member.error(f"duplicate header {member.label}", "Remove one of the two")
        headers.update([validate_header(member, name, variables.text(member))])
    return headers


def read_url(node: Node, variables: Variables) -> str:
    url = variables.text(node).strip()
    return url if variables.has_placeholder(url) else normalize_url(node, url)


def normalize_url(node: Node, url: str) -> str:
    split_url(node, url)
    return quote(url, safe=string.punctuation)


def split_url(node: Node, url: str) -> SplitResult:
    if " " in url or not url.isprintable():
        raise node.error(f"{node.label} holds a space or an invisible character", "Remove or percent-encode it")
    scheme = re.match("([A-Za-z]{1,8})://", url)
    if not scheme or scheme[1].lower() not in ("http", "https"):
        cause = f"uses {scheme[0]}, which is not supported" if scheme else "is not an HTTP URL"
        raise node.error(f"{node.label} {cause}", "Give one that starts with http:// or https://")
    try:
        parts = urlsplit(url)
        if parts.hostname and re.fullmatch(r"[\w.:%-]+", parts.hostname, re.A) and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise node.error(f"{node.label} has no valid host and port", "Write it like https://example.com:8443/mcp")
