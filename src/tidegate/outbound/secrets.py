"""Finding the gateway's and a server's secrets in what that server says.

A log can hide any value that might be a secret. A result cannot, since a model writes it back. So
this masks only what is certainly one: `us-east-1` in a header, or a project's key, passes.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from tidegate import scan
from tidegate.config.model import Config, ServerConfig
from tidegate.config.secrets import SECRET_NAME
from tidegate.core.markers import Removed
from tidegate.core.text import SHORTEST_SECRET
from tidegate.scan.credentials import is_random
from tidegate.scan.values import with_texts_replaced

_SETTING_NAME = re.compile(
    r"(?:^|[_. -]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?:ids?|ref|url|uri|endpoint|host|domain|server|port|user|(?:user)?name|e?mail|type|mode"
    r"|method|scheme|provider|region|version|path|file|dir|scopes?|header|prefix|model|limit|ttl"
    r"|timeout|enabled|max_?\w*tokens?|(?:project|space|issue|team|public|partition)[_.-]?keys?)$",
    re.IGNORECASE,
)
_PLAIN_URL = re.compile(r"https?://[^?@\s]*")
_ORDINARY_WORD = re.compile(r"[A-Za-z]{1,10}|[0-9]{1,10}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_GENERATED = re.compile(r"[\w+/=.~-]{16,}", re.ASCII)
_GATEWAY_KEY = r"tg_(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])"
_SHORTEST_IN_BASE64 = 12
_BINARY_FIELDS = ("blob", "data")


class Masker:
    """Replaces some secrets with a marker, also where they are escaped for JSON or a URL."""

    def __init__(self, secrets: Iterable[str], *, is_the_gateways: bool = False) -> None:
        """The gateway's own masker also takes any key that `tidegate keys` has made."""
        known = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._words = {secret for secret in known if _ORDINARY_WORD.fullmatch(secret)}
        self._forms = {form for secret in known - self._words for form in _spellings(secret)}
        if not is_the_gateways:
            self._forms.update(*map(_in_base64, known))
        self._takes_keys = is_the_gateways
        clues = (scan.searchable(form)[1:-1] for form in self._forms | self._words)
        self.clues = (*clues, *[b"tg_"] * is_the_gateways)
        """One of these is in the JSON of any value that has something to mask."""

    def masked(self, value: Any) -> Any:
        """The very same object, if it holds none."""
        return with_texts_replaced(value, self._masked_text)

    def _masked_text(self, text: str, field: str) -> str:
        if text in self._words and SECRET_NAME.search(field):
            return Removed.SECRET.marker
        masked, count = self._pattern.subn(_masked_match, text)
        if not count:
            return text
        return (field in _BINARY_FIELDS and self._masked_bytes(text)) or masked

    def _masked_bytes(self, text: str) -> str | None:
        """A marker inside base64 would make a client refuse the whole result."""
        try:
            content = base64.b64decode(text, validate=True).decode(errors="surrogateescape")
        except ValueError:
            return None
        masked, count = self._pattern.subn(_masked_match, content)
        return base64.b64encode(masked.encode(errors="surrogateescape")).decode() if count else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        # Longest first, so that a secret which holds another is masked whole.
        choices = [*map(re.escape, sorted(self._forms, key=len, reverse=True))]
        choices += [_GATEWAY_KEY] * self._takes_keys
        if words := "|".join(self._words):
            # A password such as `postgres` is only masked where it stands as one.
            named = rf"""(?i:{SECRET_NAME.pattern})\w{{0,12}}[\s"'\\]{{0,6}}[=: ][\s"'\\]{{0,6}}"""
            choices += [rf"(?P<name>{named})(?:{words})\b", rf"(?<=:)(?:{words})(?=@)"]
        return re.compile("|".join(choices) or "(?!)")


def _masked_match(found: re.Match[str]) -> str:
    return (found.groupdict().get("name") or "") + Removed.SECRET.marker


def secrets_of_server(server: ServerConfig) -> set[str]:
    return set(_secrets_among(server.given, server.secrets))


def secrets_of_gateway(config: Config) -> set[str]:
    """Its own, and those of any server that no other text could be mistaken for."""
    given = (secret for server in config.servers.values() for secret in secrets_of_server(server))
    distinct = {secret for secret in given if len(secret) >= 16 or is_random(secret)}
    return distinct | config.gateway_secrets()


def _secrets_among(given: Mapping[str, frozenset[str]], hidden: Iterable[str]) -> Iterator[str]:
    suspected = frozenset(hidden)
    for value, names in given.items():
        if len(value) < SHORTEST_SECRET:
            continue
        names = frozenset(name for name in names if not _SETTING_NAME.search(name))
        is_named = any(map(SECRET_NAME.search, names)) and not _PLAIN_URL.fullmatch(value)
        is_suspect = names == given[value] and (value in suspected or "" in names)
        if is_named or (is_suspect and _is_generated(value)) or scan.has_credential(value):
            yield value
            # A private key may be printed a line at a time.
            yield from filter(_is_generated, value.splitlines())


def _is_generated(value: str) -> bool:
    return bool(_GENERATED.fullmatch(value)) and is_random(value) and not _UUID.fullmatch(value)


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    if not secret.isprintable():
        return {secret, in_json}
    in_urls = quote(secret), quote(secret, safe=""), quote_plus(secret)
    return {secret, in_json, in_json.replace("/", r"\/"), *in_urls}


def _in_base64(secret: str) -> Iterator[str]:
    """As it appears at each of three offsets, such as after the user in Basic authentication."""
    data = secret.encode(errors="replace")
    for offset in range(3) if len(data) >= _SHORTEST_IN_BASE64 else ():
        whole_groups = data[offset : len(data) - (len(data) - offset) % 3]
        yield base64.b64encode(whole_groups).decode()
