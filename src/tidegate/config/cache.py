"""The `cache` setting: the Valkey or Redis server through which replicas reach each other."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tidegate.config.document import Node
from tidegate.config.schema import SCALAR
from tidegate.config.values import value_type
from tidegate.config.variables import Variables

_PLAIN_SCHEMES, _TLS_SCHEMES = ("valkey", "redis"), ("valkeys", "rediss")
_DEFAULT_PORT = 6379


@dataclass(frozen=True)
class CacheConfig:
    """The address of the Valkey or Redis server. Only `host_port` may be shown."""

    url: str = field(repr=False)
    passwords: frozenset[str] = field(repr=False)
    """The password both percent-encoded and decoded, for redaction."""
    host_port: str
    has_tls: bool


@value_type(SCALAR)
def cache_url(node: Node, variables: Variables) -> CacheConfig:
    if (cache := _parse_url(variables.text(node).strip())) is None:
        raise node.error(
            "`cache` is not the URL of a Valkey or Redis server",
            "Write it like valkey://:PASSWORD@HOST:6379/0, with the password percent-encoded, "
            "no query, and valkeys:// for TLS",
        )
    node.require_extra("valkey", "valkey")
    return cache


def _parse_url(url: str) -> CacheConfig | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if (
            parts.scheme in (*_PLAIN_SCHEMES, *_TLS_SCHEMES)
            and re.fullmatch(r"[\w.:-]+", (parts.hostname or "").encode("idna").decode())
            and re.fullmatch("/?[0-9]{0,4}", parts.path)
            and not (parts.query or parts.fragment or parts.port == 0)
        ):
            host_port = parts.netloc.rpartition("@")[2] + ("" if parts.port else f":{_DEFAULT_PORT}")
            passwords = frozenset({parts.password, unquote(parts.password)} if parts.password else ())
            return CacheConfig(url, passwords, host_port, parts.scheme in _TLS_SCHEMES)
    return None
