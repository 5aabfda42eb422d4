"""OAuth discovery: from a server's URL to the metadata of the authorization server that it trusts."""

from typing import NamedTuple
from urllib.parse import urlsplit

from tidegate.core.hosts import web_origin
from tidegate.core.net.safe_fetch import AllowedHosts, FetchError, fetch, validate_url
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object, encode
from tidegate.upstream.accounts.challenge import BearerChallenge, parse_bearer_challenge, valid_scopes
from tidegate.upstream.transports.streamable import POST_HEADERS


class AuthServerMetadata(NamedTuple):
    """An authorization server's metadata, with the resource and scopes to ask it for."""

    metadata: Object
    resource: str
    scopes: tuple[str, ...]
    """The scopes that the MCP server asks for."""
    allowed_hosts: AllowedHosts

    @property
    def issuer(self) -> str:
        return str(self.metadata["issuer"])


async def discover(url: str, issuer: str | None, challenge: BearerChallenge | None) -> AuthServerMetadata:
    """Find the authorization server of the MCP server at `url`. An `issuer` from the config overrides the server's."""
    allowed_hosts, own_resource = AllowedHosts.from_urls(url, issuer), resource_url(url)
    challenge = challenge or await _probe_challenge(url, allowed_hosts)
    origin, path = _origin_and_path(own_resource)
    urls = [f"{origin}/.well-known/oauth-protected-resource{end}" for end in (path, "")]
    found = await _fetch_first_json([challenge.metadata_url] if challenge.metadata_url else urls, allowed_hosts)
    if found is None:
        # In revision 2025-03-26, a server is its own authorization server.
        metadata = await _find_metadata(issuer or origin, allowed_hosts) or _default_metadata(issuer or origin)
        return AuthServerMetadata(metadata, own_resource, challenge.scopes, allowed_hosts)
    resource, issuers = found.get("resource"), found.get("authorization_servers")
    if not isinstance(resource, str) or not resource.isprintable() or not _resource_covers(resource, own_resource):
        raise FetchError("its metadata is that of another resource")
    issuer = issuer or (issuers[0] if isinstance(issuers, list) and issuers else None)
    if not isinstance(issuer, str):
        raise FetchError("its metadata names no authorization server")
    scopes = challenge.scopes or valid_scopes(found.get("scopes_supported"))
    return AuthServerMetadata(await fetch_issuer_metadata(issuer, allowed_hosts), resource, scopes, allowed_hosts)


async def fetch_issuer_metadata(issuer: str, allowed_hosts: AllowedHosts) -> Object:
    """Fetch an issuer's OAuth or OpenID metadata, and check that it is that issuer's own."""
    if (metadata := await _find_metadata(issuer, allowed_hosts)) is None:
        raise FetchError(f"{validate_url(issuer, allowed_hosts)} has no OAuth or OpenID metadata")
    return metadata


def resource_url(url: str) -> str:
    """Return the URL that identifies a server. Its query is left out, since it may hold a secret."""
    return urlsplit(url)._replace(query="", fragment="").geturl()


def is_same_issuer(claimed: object, expected: str) -> bool:
    """Compare two issuers exactly, except that a bare origin may end in a slash."""
    origin, path = _origin_and_path(expected)
    return claimed == expected or (not path and claimed in (origin, f"{origin}/"))


async def _find_metadata(issuer: str, allowed_hosts: AllowedHosts) -> Object | None:
    host = validate_url(issuer, allowed_hosts)
    origin, path = _origin_and_path(issuer)
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    # The company's provider is asked for its OpenID metadata first, since some have other metadata for plain OAuth.
    metadata = await _fetch_first_json(urls[::-1] if allowed_hosts.private_hosts is None else urls, allowed_hosts)
    if metadata is not None and not is_same_issuer(metadata.get("issuer"), issuer):
        raise FetchError(f"the metadata at {host} is that of another issuer")
    return metadata


async def _fetch_first_json(urls: list[str], allowed_hosts: AllowedHosts) -> Object | None:
    for url in dict.fromkeys(urls):
        fetched = await fetch(url, allowed_hosts)
        if fetched.status >= 500:
            fetched.raise_for_status()
        if fetched.status == 200 and fetched.body.lstrip().startswith(b"{"):
            return fetched.json()
    return None


async def _probe_challenge(url: str, allowed_hosts: AllowedHosts) -> BearerChallenge:
    fetched = await fetch(url, allowed_hosts, encode(jsonrpc.request(1, "tools/list", {})), POST_HEADERS)
    return parse_bearer_challenge(fetched.headers) or BearerChallenge()


def _default_metadata(origin: str) -> Object:
    paths = {"authorization": "authorize", "token": "token", "registration": "register"}
    endpoints = {f"{name}_endpoint": f"{origin}/{path}" for name, path in paths.items()}
    return {"issuer": origin, "code_challenge_methods_supported": ["S256"]} | endpoints


def _resource_covers(resource: str, url: str) -> bool:
    try:
        resource_parts, url_parts = urlsplit(resource), urlsplit(url)
        is_same_origin = web_origin(resource_parts) == web_origin(url_parts)
    except ValueError:
        return False
    return is_same_origin and f"{url_parts.path}/".startswith(f"{resource_parts.path.rstrip('/')}/")


def _origin_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
