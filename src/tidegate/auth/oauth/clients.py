"""OAuth clients: those in the config, those with a client ID metadata document, and those that register themselves."""

import re
import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from joserfc import jwk
from sqlalchemy import select

from tidegate.auth.identity.key_store import key_digest
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, OAuthError
from tidegate.auth.oauth.jwts import JwksCache
from tidegate.config.auth.clients import OAuthClientConfig
from tidegate.config.auth.gateway import AuthConfig
from tidegate.core import clock, redirects
from tidegate.core.lru import lru_put
from tidegate.core.net.safe_fetch import AllowedHosts, FetchError, FetchResponse, fetch
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object
from tidegate.runtime.runtime import Runtime
from tidegate.store.tables import oauth_clients as registered

DYNAMIC_CLIENT_PREFIX = "app-"
"""The start of the id of every client that has registered itself."""
MAX_DOCUMENT_BYTES = 32_000
MAX_REDIRECT_URIS = 20
MAX_UNUSED_CLIENTS = 10_000
UNUSED_SECONDS = 24 * 3600
IDLE_SECONDS = 365 * 24 * 3600
AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post", "private_key_jwt")

_DOCUMENT_URL = re.compile(r"https://[^/?#@]+(?!.*/\.\.?(?:/|$))/[^#]{1,200}")
_MIN_CACHE_TTL, _DEFAULT_CACHE_TTL, _MAX_CACHE_TTL = 5, 300, 24 * 3600
_MAX_CACHED_DOCUMENTS = 1_000


@dataclass(frozen=True)
class OAuthClientInfo:
    """What the gateway knows of one client, whichever way it came."""

    id: str
    name: str
    provenance: str
    """A sentence for the consent page that says where the name comes from."""
    redirect_uris: tuple[str, ...]
    secret_digest: str | None = field(default=None, repr=False)
    keys: list[jwk.Key] | JwksCache | None = None
    config: OAuthClientConfig | None = None

    @property
    def is_confidential(self) -> bool:
        return bool(self.secret_digest) or self.keys is not None


class OAuthClientRegistry:
    """Finds and registers OAuth clients."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._document_cache: dict[str, tuple[OAuthClientInfo, float]] = {}

    async def find(self, client_id: str) -> OAuthClientInfo:
        """Return the client with this id, or raise `OAuthError`. An id that is an https URL is fetched."""
        auth = self._runtime.config.auth
        if known := auth.clients.get(client_id):
            return _from_config(known)
        if _DOCUMENT_URL.fullmatch(client_id):
            if not is_client_allowed(auth, client_id, None):
                raise client_not_allowed_error(client_id)
            return await self._fetch_document_client(client_id)
        async with self._runtime.database.read() as connection:
            query = select(registered).where(registered.c.id == client_id[:100].replace("\0", ""))
            row = (await connection.execute(query)).first()
        if row is None or row.id != client_id or _has_expired(row.created_at, row.used_at):
            advice = "Remove the gateway from your app and add it again, so that it registers anew."
            raise OAuthError("invalid_client", "The gateway does not know this app.", advice, status=401)
        provenance = "It gave this name itself, and nobody has checked it."
        return OAuthClientInfo(row.id, row.name, provenance, tuple(row.redirect_uris), row.secret_digest)

    async def register(self, metadata: Object) -> Object:
        """Register a client (RFC 7591). Only the metadata that the gateway uses is stored and returned."""
        uris, name = _redirect_uris(metadata), _client_name(metadata) or "An app with no name"
        method = metadata.get("token_endpoint_auth_method") or "none"
        if method not in AUTH_METHODS[:3]:
            problem = f"`token_endpoint_auth_method` must be one of {', '.join(AUTH_METHODS[:3])}."
            raise OAuthError("invalid_client_metadata", problem)
        if not any(is_client_allowed(self._runtime.config.auth, "", uri) for uri in uris):
            cause = "No redirect URI is on the gateway's allow-list (`auth.clients`)."
            raise OAuthError("invalid_redirect_uri", cause, redirect_uri=" ".join(uris))
        client_id, now = f"{DYNAMIC_CLIENT_PREFIX}{secrets.token_hex(12)}", clock.time()
        secret = None if method == "none" else f"tg_s{secrets.token_urlsafe(32)}"
        row = {"id": client_id, "name": name, "redirect_uris": uris, "created_at": now}
        await self._insert(row | {"secret_digest": secret and key_digest(secret.encode())})
        return {
            "client_id": client_id,
            "client_id_issued_at": int(now),
            "client_name": name,
            "redirect_uris": uris,
            "token_endpoint_auth_method": method,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
        } | ({"client_secret": secret, "client_secret_expires_at": 0} if secret else {})

    async def mark_used(self, client: OAuthClientInfo) -> None:
        """Record that a client got a grant, which keeps its registration from expiring."""
        async with self._runtime.database.write() as connection:
            update = registered.update().where(registered.c.id == client.id)
            await connection.execute(update.values(used_at=clock.time()))

    async def _insert(self, row: Object) -> None:
        unused, now = registered.c.used_at.is_(None), clock.time()
        surplus = select(registered.c.id).where(unused).order_by(registered.c.created_at.desc())
        has_expired = (
            (unused & (registered.c.created_at < now - UNUSED_SECONDS))
            | (registered.c.used_at < now - IDLE_SECONDS)
            | registered.c.id.in_(surplus.offset(MAX_UNUSED_CLIENTS - 1))
        )
        async with self._runtime.database.write() as connection:
            await connection.execute(registered.delete().where(has_expired))
            await connection.execute(registered.insert().values(row))

    async def _fetch_document_client(self, url: str) -> OAuthClientInfo:
        if (cached := self._document_cache.get(url)) and cached[1] > clock.monotonic():
            return cached[0]
        allowed = self._runtime.config.auth.allowed
        allowed_hosts = AllowedHosts.from_urls(*(entry for entry in allowed if entry.startswith("https://")))
        try:
            fetched = (await fetch(url, allowed_hosts, max_bytes=MAX_DOCUMENT_BYTES)).raise_for_status()
            if fetched.was_redirected:  # Through an open redirect, anyone could borrow that site's name.
                raise FetchError("its URL redirects")
            client = _from_document(url, fetched.json(), allowed_hosts)
        except (FetchError, OAuthError) as error:
            cause = f"The app's metadata document cannot be used: {str(error).rstrip('.')}."
            advice = "Tell the app's makers, or whoever runs the gateway."
            raise OAuthError("invalid_client", cause, advice, status=401, client=url) from None
        fresh_until = clock.monotonic() + _cache_ttl(fetched)
        lru_put(self._document_cache, url, (client, fresh_until), _MAX_CACHED_DOCUMENTS)
        return client


def is_self_registered(client_id: str) -> bool:
    """Whether the id is that of a client that registered itself or published a metadata document."""
    return client_id.startswith((DYNAMIC_CLIENT_PREFIX, "https://"))


def is_client_allowed(auth: AuthConfig, client_id: str, redirect_uri: str | None) -> bool:
    """Whether `auth.clients` allows a client. One that registered itself is matched by its redirect URI."""
    name = redirects.without_port(redirect_uri or "") if client_id[:4] in ("app-", "") else client_id
    return client_id in auth.clients or any(
        entry in ("*", client_id) or _matches(redirects.without_port(entry), name) for entry in auth.allowed
    )


def client_not_allowed_error(client_id: str, redirect_uri: str | None = None) -> OAuthError:
    cause = "This app is not among those that the gateway allows (`auth.clients`)."
    return OAuthError(
        "unauthorized_client", cause, CONTACT_ADMIN_ADVICE, status=403, client=client_id, redirect_uri=redirect_uri
    )


def _matches(entry: str, name: str) -> bool:
    if not entry.endswith("*"):
        return entry == name
    return name.startswith(entry[:-1]) and not re.search(r"(?i)/(?:\.|%2e){2}", name)


def _from_config(known: OAuthClientConfig) -> OAuthClientInfo:
    keys: list[jwk.Key] | None = None
    if known.public_key:
        is_rsa = isinstance(load_pem_public_key(known.public_key.encode()), RSAPublicKey)
        keys = [(jwk.RSAKey if is_rsa else jwk.ECKey).import_key(known.public_key)]
    digest = key_digest(known.secret.encode()) if known.secret else None
    provenance = "Set up by whoever runs this gateway."
    return OAuthClientInfo(known.id, known.name, provenance, known.redirect_uris, digest, keys, known)


def _from_document(url: str, document: Object, allowed_hosts: AllowedHosts) -> OAuthClientInfo:
    async def key_set() -> Object:
        if isinstance(document.get("jwks"), dict):
            return dict(document["jwks"])
        return (await fetch(str(document.get("jwks_uri")), allowed_hosts)).raise_for_status().json()

    method, name = document.get("token_endpoint_auth_method") or "none", _client_name(document)
    if document.get("client_id") != url or not name:
        raise FetchError("it must have its own URL as `client_id`, and a `client_name`")
    if method not in ("none", "private_key_jwt") or "client_secret" in document:
        raise FetchError("a public document cannot have a shared secret")
    provenance, uris = f"As published by {urlsplit(url).hostname}.", tuple(_redirect_uris(document))
    return OAuthClientInfo(url, name, provenance, uris, None, None if method == "none" else JwksCache(key_set))


def _redirect_uris(metadata: Object) -> list[str]:
    uris = metadata.get("redirect_uris")
    if not isinstance(uris, list) or not 0 < len(uris) <= MAX_REDIRECT_URIS:
        raise OAuthError("invalid_redirect_uri", f"`redirect_uris` must be a list of 1 to {MAX_REDIRECT_URIS} URIs.")
    for uri in uris:
        if uri_problem := redirects.redirect_uri_error(uri) if isinstance(uri, str) else "is no text":
            raise OAuthError("invalid_redirect_uri", f"A redirect URI {uri_problem}.")
    return uris


def _client_name(metadata: Object) -> str:
    name = metadata.get("client_name")
    text = name[:200] if isinstance(name, str) else ""
    return shorten("".join(character if character.isprintable() else " " for character in text).strip(), 80)


def _has_expired(created_at: float, used_at: float | None) -> bool:
    return clock.time() > (used_at + IDLE_SECONDS if used_at else created_at + UNUSED_SECONDS)


def _cache_ttl(fetched: FetchResponse) -> int:
    cache_control = fetched.headers.get(b"cache-control", b"").lower()
    age = re.search(rb"max-age=(\d{1,9})", cache_control)
    ttl = 0 if b"no-" in cache_control else int(age[1]) if age else _DEFAULT_CACHE_TTL
    return min(max(ttl, _MIN_CACHE_TTL), _MAX_CACHE_TTL)
