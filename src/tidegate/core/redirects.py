"""Checks OAuth redirect URIs: where a client may have a person's browser sent with an authorization code."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

MAX_REDIRECT_URI_LENGTH = 2_000

_LOOPBACK = re.compile(r"(http://(?:localhost|127\.0\.0\.1|\[::1\]))(?::\d{1,5})?((?:[/?].*)?)")
_WELL_FORMED = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):[\w\-.~:/?\[\]@!$&'()*+,;=%]+", re.ASCII)
# The browser would act on these itself, or send the code in the clear.
_FORBIDDEN_SCHEMES = frozenset(
    {"javascript", "vbscript", "data", "file", "filesystem", "blob", "about", "view-source", "jar"}
    | {"http", "ftp", "ws", "wss", "mailto", "intent"}
)
# These hand a web address to a browser.
_BROWSER_SCHEME = re.compile(r"googlechromes?|microsoft-edge|firefox|brave|.+-https?")


def redirect_uri_error(uri: str) -> str | None:
    """Say why a URI cannot be a redirect URI, or return None if it can."""
    found = _WELL_FORMED.fullmatch(uri)
    if not found or len(uri) > MAX_REDIRECT_URI_LENGTH:
        return f"is no absolute URI of up to {MAX_REDIRECT_URI_LENGTH:,} characters, without a fragment"
    try:
        parts = urlsplit(uri)
        parts.port  # noqa: B018 - raises if it is no number
    except ValueError:
        return "has no valid host and port"
    is_forbidden = parts.scheme in _FORBIDDEN_SCHEMES or _BROWSER_SCHEME.fullmatch(parts.scheme)
    if is_forbidden and not is_loopback_uri(uri):
        return "must use https, an app's own scheme, or http on localhost, 127.0.0.1 or [::1]"
    if "@" in parts.netloc or (parts.scheme == "https" and not parts.hostname):
        return "must have a host, and no user"
    return None


def is_loopback_uri(uri: str) -> bool:
    return _LOOPBACK.fullmatch(uri) is not None


def is_registered_uri(uri: str, registered: Iterable[str]) -> bool:
    """Whether a URI equals a registered one. A loopback URI's port may differ, as a native app takes any free one."""
    return redirect_uri_error(uri) is None and without_port(uri) in map(without_port, registered)


def without_port(uri: str) -> str:
    """Remove the port of a loopback URI. Any other URI is returned as it is."""
    found = _LOOPBACK.fullmatch(uri)
    return found[1] + found[2] if found else uri
