"""Which values are secrets, and masking them in what a server says.

A log can hide any value that might be a secret. A result cannot, since a model writes it back. So
only what is certainly one is masked there: `us-east-1` in a header, or a project's key, passes.
"""

import base64
import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from tidegate import scan
from tidegate.config.model import Config, ServerConfig
from tidegate.config.secrets import SECRET_NAME
from tidegate.core.markers import Removed
from tidegate.core.text import SHORTEST_SECRET
from tidegate.scan.credentials import GATEWAY_KEY, UUID, is_random
from tidegate.scan.values import with_texts_replaced

# These look at a name's words, joined by underscores.
_SETTING = re.compile(
    r"(?:^|_)(?:(?<!secret_)ids?|ref|url|uri|endpoint|host|domain|server|port|user|(?:user)?name"
    r"|e?mail|type|mode|method|scheme|strategy|provider|region|version|path|file|dir|scopes?|prefix"
    r"|model|limit|ttl|timeout|enabled|tenant|org|team|workspace|project|account|realm|column|field"
    r"|max\w*tokens?|(?:project|space|issue|team|public|partition|sort|primary|cache)_?keys?)$"
)
_ANYWHERE = re.compile(r"(?:secret|passw(?:or)?d|passphrase|token|api_?key)s?(?:_|$)")
_LAST = re.compile(
    r"(?:keys?|credentials?|auth|authorization|bearer|cookie|(?:^|_)(?:pass|pwd|pat|dsn))$"
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PLACE = re.compile(r"[a-z]+://[^?@\s]*|[~.]/\S*|\S*\.(?:json|pem|p12|pfx|key|crt|ya?ml|txt)")
"""A URL with no credential in it, or a file's name: it says where a secret is."""
_ORDINARY_WORD = re.compile("[A-Za-z]{1,10}|[0-9]{1,10}")
_PLAIN_PART = re.compile("[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_GENERATED = re.compile(r"[\w+/=.~-]{16,}", re.ASCII)
_ASSIGNMENT = re.compile(r"""([\w-]+)[\s"'\\]{0,6}[=: ][\s"'\\]{0,6}\Z""")
_LONGEST_ASSIGNMENT = 50
_SHORTEST_IN_BASE64 = 12
_BINARY_FIELDS = ("blob", "data")
_MARKER = Removed.SECRET.marker


class Masker:
    """Replaces some secrets with a marker, also where they are escaped for JSON or a URL."""

    def __init__(
        self, secrets: Iterable[str], in_base64: Collection[str], *, takes_keys: bool = False
    ) -> None:
        """`takes_keys` also masks any key that `tidegate keys` has made."""
        known = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._words = {secret for secret in known if _ORDINARY_WORD.fullmatch(secret)}
        forms = self._words.union(*map(_spellings, known), *map(_in_base64, in_base64))
        # Longest first, so that a secret which holds another is masked whole.
        self._forms = sorted(forms, key=len, reverse=True)
        self._takes_keys = takes_keys
        self.clues = (*(scan.searchable(one)[1:-1] for one in self._forms), *[b"tg_"] * takes_keys)
        """One of these is in the JSON of any value that has something to mask."""

    def masked(self, value: Any, data: bytes) -> Any:
        """The very same object, if it holds none. `data` is its JSON."""
        present = [one for one, clue in zip(self._forms, self.clues, strict=False) if clue in data]

        def mask(text: str, field: str) -> str:
            masked = self._masked_text(text, field, present)
            if masked == text:
                return text
            return (field in _BINARY_FIELDS and self._masked_bytes(text)) or masked

        return with_texts_replaced(value, mask)

    def _masked_text(self, text: str, field: str, forms: Iterable[str]) -> str:
        for form in filter(text.__contains__, forms):
            if form not in self._words:
                text = text.replace(form, _MARKER)
            elif text == form:
                text = _MARKER if SECRET_NAME.search(field) else text
            else:
                text = re.sub(rf"{form}\b", _masked_if_a_password, text)
        if self._takes_keys and "tg_" in text:
            return GATEWAY_KEY.sub(lambda key: key[0] if _is_wordy(key[0]) else _MARKER, text)
        return text

    def _masked_bytes(self, text: str) -> str | None:
        """A marker inside base64 would make a client refuse the whole result."""
        try:
            content = base64.b64decode(text, validate=True).decode(errors="surrogateescape")
        except ValueError:
            return None
        masked = self._masked_text(content, "", self._forms).encode(errors="surrogateescape")
        return base64.b64encode(masked).decode() if _MARKER.encode() in masked else None


def _masked_if_a_password(found: re.Match[str]) -> str:
    """An ordinary word such as `postgres` is masked only after a secret's name, or in a URL."""
    text, (start, end) = found.string, found.span()
    before = text[max(start - _LONGEST_ASSIGNMENT, 0) : start]
    is_in_url = before.endswith(":") and text.startswith("@", end)
    assigned = SECRET_NAME.search(before) and _ASSIGNMENT.search(before)
    return _MARKER if is_in_url or (assigned and SECRET_NAME.search(assigned[1])) else found[0]


def _is_wordy(name: str) -> bool:
    """Like `tg_Production_Frontend_Service`, and unlike any key."""
    return all(_PLAIN_PART.fullmatch(part) for part in re.split("[_-]", name))


def secrets_of_server(server: ServerConfig) -> set[str]:
    found = {
        value
        for value, names in server.given.items()
        if len(value) >= SHORTEST_SECRET and _is_secret(value, names, value in server.secrets)
    }
    # A private key may be printed a line at a time.
    return found.union(*(filter(_is_generated, value.splitlines()) for value in found))


def secrets_of_gateway(config: Config) -> set[str]:
    """Its own, and those of any server that no other text could be mistaken for."""
    given = (secret for server in config.servers.values() for secret in secrets_of_server(server))
    distinct = {secret for secret in given if len(secret) >= 16 or is_random(secret)}
    return distinct | config.gateway_secrets()


def _is_secret(value: str, names: Collection[str], might_be: bool) -> bool:
    """`might_be` says that logs hide it: it is in a header or a query, say, or was looked up."""
    if scan.has_credential(value):
        return True
    spelt = ["_".join(_WORD.findall(name)).lower() for name in names]
    telling = [name for name in spelt if not _SETTING.search(name)]
    if any(_ANYWHERE.search(name) or _LAST.search(name) for name in telling):
        return not _PLACE.fullmatch(value)
    return (might_be or "" in names) and telling == spelt and _is_generated(value)


def _is_generated(value: str) -> bool:
    is_one_word = _GENERATED.fullmatch(value) is not None
    return is_one_word and is_random(value) and not UUID.fullmatch(value.lower())


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    if not secret.isprintable():
        return {secret, in_json}
    in_urls = [quote(secret), quote(secret, safe=""), quote_plus(secret)]
    in_urls += [re.sub("%..", lambda escape: escape[0].lower(), one) for one in in_urls]
    # As PHP and .NET write JSON, and as Go and others write HTML.
    of_others = in_json.replace("/", r"\/"), in_json.replace("+", r"\u002B")
    in_html = html.escape(secret), html.escape(secret).replace("+", "&#43;")
    return {secret, in_json, *in_urls, *of_others, *in_html}


def _in_base64(secret: str) -> Iterator[str]:
    """As it appears at each of three offsets, such as after the user in Basic authentication."""
    data = secret.encode(errors="replace")
    for offset in range(3) if len(data) >= _SHORTEST_IN_BASE64 else ():
        whole_groups = data[offset : len(data) - (len(data) - offset) % 3]
        yield base64.b64encode(whole_groups).decode()
