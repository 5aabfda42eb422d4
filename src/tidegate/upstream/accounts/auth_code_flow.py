"""The authorization code flow, with PKCE, by which a person connects their account at a server."""

import secrets
from dataclasses import asdict, replace
from urllib.parse import urlsplit

from tidegate.core import clock
from tidegate.core.clock import new_id
from tidegate.core.hosts import is_loopback
from tidegate.core.net.safe_fetch import FetchError, fetch
from tidegate.core.wire.codec import Object, encode
from tidegate.upstream.accounts.challenge import BearerChallenge
from tidegate.upstream.accounts.discovery import AuthServerMetadata, discover, resource_url
from tidegate.upstream.accounts.oauth_client import (
    OAuthClient,
    OAuthRequestDenied,
    authorization_url,
    is_valid_token,
    metadata_list,
)
from tidegate.upstream.accounts.token_sources import TokenSource

CALLBACK_PATH, CLIENT_METADATA_PATH = "/oauth/callback", "/oauth/client.json"

_REGISTRATION_TTL = 24 * 3600
"""How long a dynamic registration is reused.

Servers forget them, and the client is not told when a sign-in fails so.
"""
_AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
_CALLBACK_METADATA_KEYS = ("issuer", "authorization_response_iss_parameter_supported")


def client_metadata(base_url: str) -> Object:
    """Describe the gateway as an OAuth client, for registration and for its client ID metadata document."""
    is_local = is_loopback(urlsplit(base_url).hostname or "")
    return {
        "client_name": "Tidegate",
        "redirect_uris": [base_url + CALLBACK_PATH],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "application_type": "native" if is_local else "web",
        "token_endpoint_auth_method": "none",
    }


class AuthCodeFlow:
    """Connects one person's account at one server. Its methods raise `FetchError`."""

    def __init__(self, source: TokenSource, base_url: str) -> None:
        self._source = source
        self._vault = source.account_index.vault
        self._base_url = base_url

    async def plan(self, challenge: BearerChallenge | None) -> tuple[AuthServerMetadata, list[str]]:
        """Return the authorization server that the person would be sent to, and the scopes to ask for there."""
        account = self._source.account
        auth_server = await discover(self._source.url, account.issuer, challenge)
        if "S256" not in metadata_list(auth_server.metadata, "code_challenge_methods_supported"):
            raise FetchError("its authorization server does not offer PKCE")
        scopes = list(auth_server.scopes if account.scopes is None else account.scopes)
        stored = await self._vault.get(self._source.account_key) or {}
        if stored.get("client", {}).get("issuer") == auth_server.issuer:
            scopes = [*stored["scopes"], *scopes, *stored.get("wanted", ())]
        if scopes and "offline_access" in metadata_list(auth_server.metadata, "scopes_supported"):
            scopes.append("offline_access")
        return auth_server, list(dict.fromkeys(scopes))

    async def begin(self, challenge: BearerChallenge | None) -> tuple[str, Object]:
        """Return the authorization URL, which lacks only its `state`, and the state that `finish` needs."""
        auth_server, scopes = await self.plan(challenge)
        client, verifier = await self._get_client(auth_server), secrets.token_urlsafe(48)
        url = authorization_url(
            auth_server.metadata,
            auth_server.allowed_hosts,
            verifier,
            client_id=client.id,
            redirect_uri=self._base_url + CALLBACK_PATH,
            resource=auth_server.resource,
            scope=" ".join(scopes),
            # Without it, an OpenID provider ignores `offline_access`.
            prompt="consent" if "offline_access" in scopes else None,
        )
        return url, {
            "metadata": {name: auth_server.metadata.get(name) for name in _CALLBACK_METADATA_KEYS},
            "verifier": verifier,
            "account": self._account_record(client=asdict(client), scopes=scopes, resource=auth_server.resource),
        }

    async def finish(self, flow_state: Object, code: str) -> None:
        """Redeem the code, and store the account in the vault."""
        account = flow_state["account"]
        try:
            tokens = await OAuthClient(**account["client"]).request_tokens(
                self._source.allowed_hosts,
                grant_type="authorization_code",
                code=code,
                code_verifier=flow_state["verifier"],
                redirect_uri=self._base_url + CALLBACK_PATH,
                resource=account["resource"],
            )
        except OAuthRequestDenied as denial:
            if denial.code == "invalid_client" and not self._source.account.client_id:
                await self._vault.put(self._source.registration_key, None)
            raise
        await self._vault.put(self._source.account_key, account | tokens)

    async def store_api_key(self, key: str) -> None:
        """Store a key that the person has typed in, as an account that never expires."""
        tokens = {"access_token": key, "issued_at": clock.time(), "expires_at": None}
        await self._vault.put(self._source.account_key, self._account_record(**tokens))

    def _account_record(self, **fields: object) -> Object:
        kind = self._source.account.type
        return {"id": new_id(), "type": kind, "url": resource_url(self._source.url), **fields}

    async def _get_client(self, auth_server: AuthServerMetadata) -> OAuthClient:
        metadata, can_be_fetched = auth_server.metadata, self._base_url.startswith("https://")
        if self._source.account.client_id:
            return await self._source.configured_client(auth_server)
        if can_be_fetched and metadata.get("client_id_metadata_document_supported") is True:
            return OAuthClient.from_metadata(metadata, self._base_url + CLIENT_METADATA_PATH, None)
        made_for = [auth_server.issuer, self._base_url]
        registration = await self._vault.get(self._source.registration_key) or {}
        if registration.get("made_for") != made_for or clock.time() > registration["until"]:
            client = asdict(await self._register(auth_server))
            registration = {"made_for": made_for, "until": clock.time() + _REGISTRATION_TTL, "client": client}
            await self._vault.put(self._source.registration_key, registration)
        return OAuthClient(**registration["client"])

    async def _register(self, auth_server: AuthServerMetadata) -> OAuthClient:
        metadata = auth_server.metadata
        if not (endpoint := metadata.get("registration_endpoint")):
            raise FetchError(
                f"it lets no client register. Register one with the redirect URI "
                f"{self._base_url}{CALLBACK_PATH}, and give it as `auth.client_id`"
            )
        offered = metadata_list(metadata, "token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        method = next((name for name in _AUTH_METHODS if name in offered), "none")
        body = encode(client_metadata(self._base_url) | {"token_endpoint_auth_method": method})
        fetched = await fetch(endpoint, auth_server.allowed_hosts, body, {"content-type": "application/json"})
        payload = fetched.json()
        if fetched.status >= 300 or not is_valid_token(payload.get("client_id")):
            raise OAuthRequestDenied(fetched.host, payload.get("error"))
        secret = payload["client_secret"] if is_valid_token(payload.get("client_secret")) else None
        granted = payload.get("token_endpoint_auth_method")
        client = OAuthClient.from_metadata(metadata, payload["client_id"], secret)
        return replace(client, method=granted if granted in _AUTH_METHODS else method) if secret else client
