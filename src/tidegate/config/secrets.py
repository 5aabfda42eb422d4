"""Which of the values given to a server must be hidden from what it prints."""

import os.path
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from urllib.parse import unquote, unquote_plus

from tidegate.config.model import Command, Remote

SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|auth(?!or\b)|bearer|cookie|keys?(?![a-z])"
    r"|(?<![a-z])(?:pass|pwd|pat|dsn)(?![a-z])",
    re.IGNORECASE,
)
_NAMED_VALUE = re.compile(r"([\w.-]+)(?:=|: ?)(?!//)(.+)", re.DOTALL)
# Inside JSON or a connection string.
_INNER_VALUE = re.compile(r'"([\w.-]{1,100})"\s*:\s*"([^"]*)"|(?:^|;) *([\w .-]{1,100})=([^;]*)')
_URL_USER = re.compile(r"://([^/\s:@]*)(?::([^/\s]*))?@")
_QUERY_VALUE = re.compile(r"[?&;][^=&;?\s]*=([^&;#\s]+)")


def is_plain_path(name: str, value: str) -> bool:
    # A random token can open with a slash too, so a secret-looking name needs a real file.
    return value.startswith(("/", "~/", "./")) and (
        not SECRET_NAME.search(name) or os.path.exists(value)  # noqa: PTH110 (never raises)
    )


def secrets_of(address: Command | Remote, looked_up: Iterable[str]) -> frozenset[str]:
    found = _in_remote(address) if isinstance(address, Remote) else _in_command(address)
    # Output is redacted a line at a time, and a private key has many.
    lines = (line.strip() for value in (*found, *looked_up) for line in (value, *value.split("\n")))
    return frozenset(filter(None, lines))


def _in_remote(remote: Remote) -> Iterator[str]:
    yield from _in_url(remote.url)
    for value in remote.headers.values():
        yield from _with_token(value)


def _in_command(command: Command) -> Iterator[str]:
    named = [(name, value) for name, value in command.env.items() if value]
    named += [
        (flag, value)
        for flag, value in pairwise(command.args)
        if flag.startswith("-") and "=" not in flag and not value.startswith("-")
    ]
    for text in (*command.args, *filter(None, command.env.values())):
        yield from _in_url(text)
        named += [(a or c, b or d) for a, b, c, d in _INNER_VALUE.findall(text)]
        # Twice over, for `--env=TOKEN=x` and `--header=Authorization: x`.
        if outer := _NAMED_VALUE.fullmatch(text):
            named.append((outer[1], outer[2]))
            if inner := _NAMED_VALUE.fullmatch(outer[2]):
                named.append((inner[1], inner[2]))
    for name, value in named:
        if SECRET_NAME.search(name) and not is_plain_path(name, value):
            yield from _with_token(value)


def _in_url(text: str) -> Iterator[str]:
    if "://" not in text:
        return
    for user, password in _URL_USER.findall(text):
        # A user with no password is a token.
        yield from (password or user, unquote(password or user))
    for value in _QUERY_VALUE.findall(text):
        yield from (value, unquote_plus(value))


def _with_token(value: str) -> tuple[str, str]:
    """The value, and what follows its scheme, as in `Bearer TOKEN`."""
    return value, value.partition(" ")[2]
