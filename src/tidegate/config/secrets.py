"""Finds the secrets among the values that are given to a server, so that they can be redacted from its output."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from urllib.parse import unquote, unquote_plus, urlsplit

from tidegate.config.addresses import Command, Remote
from tidegate.config.variables import SECRET_NAME, is_plain_path

_NAMED_VALUE = re.compile(r"([\w.-]+)(?:=|: ?)(?!//)(.+)", re.DOTALL)
# A name and value inside JSON or a connection string.
_INNER_VALUE = re.compile(r'"([\w.-]{1,100})"\s*:\s*"([^"]*)"|(?:^|;) *([\w .-]{1,100})=([^;]*)')
_URL_USER = re.compile(r"://([^/\s:@]*)(?::([^/\s]*))?@")
_QUERY_VALUE = re.compile(r"[?&;]([^=&;?\s]*)=([^&;#\s]+)")
_SCHEME = re.compile(r"[\w-]*(?:bearer|basic|token|key|bot) +(\S+)", re.IGNORECASE)


def find_secrets(address: Command | Remote, looked_up: Iterable[str]) -> frozenset[str]:
    """Collect the secrets in an address, together with the values that its placeholders expanded to."""
    found = _remote_secrets(address) if isinstance(address, Remote) else _command_secrets(address)
    # Output is redacted a line at a time, and a private key has many.
    lines = (line.strip() for value in (*found, *looked_up) for line in (value, *value.split("\n")))
    return frozenset(filter(None, lines))


def names_by_value(address: Command | Remote, others: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """Map every value that a server is given to the names under which it appears.

    `others` maps further values, such as those of placeholders, to their names. A segment of a URL's path has the empty
    name.
    """
    named = [*_named_values(address), *((name, value) for value, name in others.items())]
    if isinstance(address, Remote):
        named += [("", segment) for segment in urlsplit(address.url).path.split("/")]
        named += [pair for value in address.headers.values() for pair in _embedded_values(value)]
    found: dict[str, frozenset[str]] = {}
    for name, value in named:
        if not is_plain_path(name, value):
            scheme = _SCHEME.fullmatch(value := value.strip())
            name, value = ("token", scheme[1]) if scheme else (name, value)
            found[value] = found.get(value, frozenset()) | {name}
    return found


def _remote_secrets(remote: Remote) -> Iterator[str]:
    yield from (value for _, value in _url_values(remote.url))
    for value in remote.headers.values():
        yield from _value_and_token(value)


def _command_secrets(command: Command) -> Iterator[str]:
    for text in _args_and_env_values(command):
        yield from (value for _, value in _url_values(text))
    for name, value in _named_values(command):
        if SECRET_NAME.search(name) and not is_plain_path(name, value):
            yield from _value_and_token(value)


def _named_values(address: Command | Remote) -> Iterator[tuple[str, str]]:
    if isinstance(address, Remote):
        yield from (*_url_values(address.url), *address.headers.items())
        return
    yield from ((name, value) for name, value in address.env.items() if value)
    for flag, value in pairwise(address.args):
        if flag.startswith("-") and "=" not in flag and not value.startswith("-"):
            yield flag, value
    for text in _args_and_env_values(address):
        yield from (*_url_values(text), *_embedded_values(text))
        # Split twice, for `--env=TOKEN=x` and `--header=Authorization: x`.
        if outer := _NAMED_VALUE.fullmatch(text):
            yield outer[1], outer[2]
            if inner := _NAMED_VALUE.fullmatch(outer[2]):
                yield inner[1], inner[2]


def _args_and_env_values(command: Command) -> list[str]:
    return [*command.args, *filter(None, command.env.values())]


def _embedded_values(text: str) -> list[tuple[str, str]]:
    return [(a or c, b or d) for a, b, c, d in _INNER_VALUE.findall(text)]


def _url_values(text: str) -> Iterator[tuple[str, str]]:
    if "://" not in text:
        return
    for user, password in _URL_USER.findall(text):
        # A user with no password may be a token.
        name, value = ("password", password) if password else ("login", user)
        yield from ((name, value), (name, unquote(value)))
    for name, value in _QUERY_VALUE.findall(text):
        yield from ((name, value), (name, unquote_plus(value)))


def _value_and_token(value: str) -> tuple[str, str]:
    """Return the value, and what follows its scheme, as in `Bearer TOKEN`."""
    return value, value.partition(" ")[2]
