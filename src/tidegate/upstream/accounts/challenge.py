"""Parsing the Bearer challenge in a server's `WWW-Authenticate` header."""

import re
from typing import NamedTuple

from tidegate.core.net.client import Headers

_AUTH_PARAM = re.compile(r"""([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?""")
_SCOPE = re.compile(r"[!#-\[\]-~]{1,500}")
_MAX_SCOPES = 200


class BearerChallenge(NamedTuple):
    """What a server's refusal asks for: where its metadata is, and which scopes it wants."""

    metadata_url: str | None = None
    scopes: tuple[str, ...] = ()
    error: str | None = None


def parse_bearer_challenge(headers: Headers) -> BearerChallenge | None:
    """Return the Bearer challenge in a response's headers, or None if there is none."""
    header = headers.get(b"www-authenticate", b"").decode("latin-1")
    schemes: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for part in _AUTH_PARAM.finditer(header[:16_000]):
        name, value = part[1].lower(), part[3] if part[2] is None else part[2]
        if value is None:
            current = schemes.setdefault(name, {})
        else:
            current[name] = re.sub(r"\\(.)", r"\1", value)
    if (bearer := schemes.get("bearer")) is None:
        return None
    scopes = valid_scopes(bearer.get("scope", "").split())
    return BearerChallenge(bearer.get("resource_metadata"), scopes, bearer.get("error"))


def valid_scopes(values: object) -> tuple[str, ...]:
    """Return the well-formed scopes in a list that a server sent, up to a limit."""
    words = values if isinstance(values, list) else []
    return tuple(word for word in words if type(word) is str and _SCOPE.fullmatch(word))[:_MAX_SCOPES]
