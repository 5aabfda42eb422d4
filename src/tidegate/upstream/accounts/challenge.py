"""Reading what a server's `WWW-Authenticate` asks for."""

import re
from typing import NamedTuple

_PART = re.compile(r"""([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?""")
_SCOPE = re.compile(r"[!#-\[\]-~]{1,500}")
_MOST_SCOPES = 200


class Challenge(NamedTuple):
    metadata_url: str | None = None
    scopes: tuple[str, ...] = ()
    error: str | None = None


def bearer_challenge(header: str) -> Challenge | None:
    schemes: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for part in _PART.finditer(header[:16_000]):
        name, value = part[1].lower(), part[3] if part[2] is None else part[2]
        if value is None:
            current = schemes.setdefault(name, {})
        else:
            current[name] = re.sub(r"\\(.)", r"\1", value)
    if (bearer := schemes.get("bearer")) is None:
        return None
    scopes = scopes_in(bearer.get("scope", "").split())
    return Challenge(bearer.get("resource_metadata"), scopes, bearer.get("error"))


def scopes_in(listed: object) -> tuple[str, ...]:
    words = listed if isinstance(listed, list) else []
    return tuple(one for one in words if type(one) is str and _SCOPE.fullmatch(one))[:_MOST_SCOPES]
