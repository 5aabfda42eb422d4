"""The gateway's public URL, and what follows from it: links, the path prefix and a client's address."""

import re
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from tidegate.core.hosts import is_loopback, web_origin
from tidegate.core.net.request import HttpRequest

RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"

_ADDRESS_WITH_PORT = re.compile(r"(?:([\d.]+)|\[(.+)\]):\d+")


class PublicUrl:
    """The configured `public_url`, or else the address of the gateway's own socket."""

    def __init__(self, configured: str | None) -> None:
        self._own_url = ""
        self.set_configured(configured)

    def set_own_url(self, url: str) -> None:
        """Set where the gateway listens. Until then, as over stdio, it serves no pages and `base` is empty."""
        self._own_url = url
        self.set_configured(self._configured)

    def set_configured(self, configured: str | None) -> None:
        """Apply the config's `public_url`, at start-up and after each reload."""
        self._configured = configured
        self.base = self._own_url and (configured or self._own_url)
        """The URL, with no slash at its end. It is also the OAuth issuer."""
        self.is_configured = configured is not None
        self.is_secure = self.base.startswith("https://")
        self._parts = urlsplit(self.base)
        self.prefix = unquote(self._parts.path)

    @property
    def is_direct(self) -> bool:
        """Whether the URL is the gateway's own socket, with no proxy in front."""
        own = urlsplit(self._own_url)
        is_alias = is_loopback(self._parts.hostname or "") and self._parts.port == own.port
        return is_alias or self.base == self._own_url

    def strip_prefix(self, path: str) -> str:
        """Remove the public URL's path from a request's path. A proxy in front may or may not have done so."""
        has_prefix = self.prefix and f"{path}/".startswith(f"{self.prefix}/")
        return path.removeprefix(self.prefix) if has_prefix and path != self.prefix else path

    def base_for_request(self, request: HttpRequest) -> str:
        """Return the base URL as this request's client spells it.

        With no `public_url`, that follows the Host header: OAuth clients check that a resource is named as they
        typed it, whether as `localhost` or as `127.0.0.1`.
        """
        if self.is_configured:
            return self.base
        return f"{self._parts.scheme}://{request.headers['host']}{self._parts.path}"

    def url_for(self, path: str, base: str | None = None) -> str:
        return (base or self.base) + quote(path)

    def path_of(self, url: str) -> str | None:
        """Return a URL's path below the public URL, or None if the URL is not the gateway's."""
        try:
            parts = urlsplit(url)
            scheme, host, port = web_origin(parts)
        except ValueError:
            return None
        own_scheme, own_host, own_port = web_origin(self._parts)
        is_alias = not self.is_configured and is_loopback(host) and is_loopback(own_host)
        if (scheme, port) != (own_scheme, own_port) or "@" in parts.netloc:
            return None
        path = unquote(parts.path).removesuffix("/")
        is_ours = (is_alias or host == own_host) and not parts.fragment
        is_below = f"{path}/".startswith(f"{self.prefix}/")
        return path.removeprefix(self.prefix) if is_ours and is_below else None

    def is_same_origin(self, origin: str) -> bool:
        """Whether an Origin header is that of the gateway's own pages."""
        return self.path_of(origin + self._parts.path) == ""

    def client_address(self, request: HttpRequest) -> str:
        """Return the IP address of a request's sender.

        X-Forwarded-For is believed only if `public_url` is set and the peer has a private address.
        """
        peer = request.addresses[0]
        forwarded = request.headers.get("x-forwarded-for", "").rpartition(",")[2].strip()
        if with_port := _ADDRESS_WITH_PORT.fullmatch(forwarded):  # As Azure's proxies write it.
            forwarded = with_port[1] or with_port[2]
        try:
            is_proxied = self.is_configured and forwarded and ip_address(peer).is_private
            return str(ip_address(forwarded))[:64] if is_proxied else peer
        except ValueError:
            return peer
