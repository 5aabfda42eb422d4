"""Classifies host names, IP addresses and URLs: loopback, private or public."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from urllib.parse import SplitResult, urlsplit

GATEWAY_PORT = 8720
DEFAULT_PORTS = {"http": 80, "https": 443}

_GLOBAL_UNICAST, _NAT64 = IPv6Network("2000::/3"), IPv6Network("64:ff9b::/96")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet. An IPv6 address that wraps an IPv4 one counts as that one."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(inner)) if inner else ip.is_global and ip in _GLOBAL_UNICAST
    return ip.is_global and not ip.is_multicast


def host_for_url(host: str) -> str:
    """Put an IPv6 address in brackets."""
    return f"[{host}]" if ":" in host else host


def web_origin(url: SplitResult) -> tuple[str, str, int | None]:
    """Return a URL's scheme, host and port. Raises `ValueError` if the port is not a number."""
    return url.scheme, url.hostname or "", url.port or DEFAULT_PORTS.get(url.scheme)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
