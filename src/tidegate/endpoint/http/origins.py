"""The Host and Origin checks, and CORS. They keep web pages out unless the config allows them."""

from functools import lru_cache
from urllib.parse import urlsplit

from tidegate.config.model import Config
from tidegate.core.hosts import DEFAULT_PORTS, is_loopback
from tidegate.core.net.request import HttpError, HttpRequest

_EXPOSED_HEADERS = b"WWW-Authenticate, Mcp-Session-Id, MCP-Protocol-Version, Retry-After"


class OriginPolicy:
    """The hosts and origins that one config allows. Loopback is always allowed."""

    def __init__(self, config: Config, own_host: str) -> None:
        self._hosts = {*config.allowed_hosts, own_host.lower()}
        self._origins = set(config.allowed_origins)
        self.is_known_host = lru_cache(64)(self._is_known_host)
        """Whether a Host header names loopback, or a host that the config gives to the gateway."""
        if config.public_url:
            public = urlsplit(config.public_url.lower())
            self._hosts.add(public.hostname or "")
            netloc = public.netloc.removesuffix(f":{DEFAULT_PORTS[public.scheme]}")
            self._origins.add(f"{public.scheme}://{netloc}")

    def _is_known_host(self, header: str) -> bool:
        host, is_local = _parse_host("//" + header)
        return is_local or host in self._hosts

    def check_origin(self, request: HttpRequest) -> None:
        """Refuse a request whose Origin is not allowed, and add the CORS headers for one that is."""
        origin = request.headers.get("origin")
        if origin is None:
            return
        if origin.lower() not in self._origins and not _parse_host(origin)[1]:
            raise HttpError(403, "This Origin is not allowed. Add it to `allowed_origins`.")
        request.response_headers += [
            (b"access-control-allow-origin", origin.encode("latin-1")),
            (b"access-control-expose-headers", _EXPOSED_HEADERS),
            (b"vary", b"Origin"),
        ]


def require_own_address(request: HttpRequest) -> None:
    """Refuse a request with an unknown Host, unless that is the IP address at which it arrived.

    This stops DNS rebinding: a page that points its name at our address still sends that name as Host.
    """
    host, _ = _parse_host("//" + request.headers.get("host", ""))
    if host != request.addresses[1]:
        raise HttpError(421, "This Host is not the gateway's. Set `public_url`, or add it to `allowed_hosts`.")


async def serve_preflight(request: HttpRequest) -> None:
    """Answer a CORS preflight request. The route's gate has already dealt with the Origin."""
    requested_headers = request.headers.get("access-control-request-headers", "")
    request.response_headers += [
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", requested_headers.encode("latin-1")),
        (b"access-control-max-age", b"600"),
    ]
    await request.respond(204)


@lru_cache(maxsize=64)
def _parse_host(url: str) -> tuple[str | None, bool]:
    """Return the host in a Host or Origin header, and whether it is loopback.

    The host is None if the header also has a path, a user or a malformed port.
    """
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 - raises if there is more than a number after the colon
    except ValueError:
        return None, False
    if not parts.hostname or "@" in parts.netloc or url.partition("//")[2] != parts.netloc:
        return None, False
    return parts.hostname, is_loopback(parts.hostname)
