"""Sign-in through OpenID Connect: the authorization code flow, with PKCE and without `resource`."""

import secrets
from collections.abc import Callable

from tidegate.auth.identity.token_cache import InvalidToken
from tidegate.auth.oauth.external_issuers import ExternalIdentity, ExternalIssuers, identity_from_claims
from tidegate.auth.oauth.forms import FormFields
from tidegate.auth.oauth.jwts import Jwt
from tidegate.config.auth.providers import OidcConfig
from tidegate.core import clock
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.net.safe_fetch import PROVIDER_HOSTS, fetch
from tidegate.core.wire.codec import Object
from tidegate.upstream.accounts import oauth_client as oauth
from tidegate.upstream.accounts.discovery import fetch_issuer_metadata

CALLBACK_PATH = "/oauth/oidc/callback"

_METADATA_TTL_SECONDS = 600


class OidcProvider:
    """The client of the configured OIDC provider. Its methods raise `InvalidToken` or `FetchError`."""

    def __init__(self, issuers: ExternalIssuers) -> None:
        self._issuers = issuers
        self._metadata_cache: tuple[str, float, Object] = "", 0, {}

    async def begin(
        self, oidc: OidcConfig, public_url: PublicUrl, *, wants_refresh: bool
    ) -> tuple[Callable[[str], str], Object]:
        """Return a function from `state` to the provider's URL, and the flow state that `finish` will need."""
        metadata = await self._metadata(oidc)
        verifier, nonce = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
        supported = oauth.metadata_list(metadata, "scopes_supported")
        defaults = [scope for scope in ("email", "profile") if scope in supported or not supported]
        scopes = [*(defaults + ["groups"] * ("groups" in supported) if oidc.scopes is None else oidc.scopes)]
        scopes += ["offline_access"] * (wants_refresh and "offline_access" in supported)
        url = oauth.authorization_url(
            metadata,
            PROVIDER_HOSTS,
            verifier,
            client_id=oidc.client_id,
            redirect_uri=public_url.base + CALLBACK_PATH,
            scope=" ".join(dict.fromkeys(["openid", *scopes])),
            nonce=nonce,
            prompt="consent" if "offline_access" in scopes else None,
        )
        flow_state = {"verifier": verifier, "nonce": nonce, "wants_refresh": wants_refresh}
        return lambda state: oauth.with_query(url, state=state), flow_state

    async def finish(
        self, oidc: OidcConfig, public_url: PublicUrl, flow_state: Object, query: FormFields
    ) -> tuple[ExternalIdentity, Object]:
        """Redeem the code and verify the ID token. Returns the identity and the provider's tokens."""
        metadata = await self._metadata(oidc)
        if not oauth.check_iss(metadata, query.get("iss")):
            raise InvalidToken("the answer came from another issuer")
        if "error" in query:
            raise InvalidToken(f"the provider refused, with {oauth.safe_error_code(query['error'])}")
        try:
            tokens = await oauth.OAuthClient.from_metadata(metadata, oidc.client_id, oidc.client_secret).request_tokens(
                PROVIDER_HOSTS,
                grant_type="authorization_code",
                code=query["code"],
                code_verifier=flow_state["verifier"],
                redirect_uri=public_url.base + CALLBACK_PATH,
            )
        except oauth.OAuthRequestDenied as denial:
            if denial.code != "invalid_client":
                raise
            hint = "may be wrong or have expired" if oidc.client_secret else "is not set"
            raise InvalidToken(f"{denial}. `auth.oidc.client_secret` {hint}") from None
        token = Jwt.parse(tokens.get("id_token", ""))
        await self._issuers.verify(token, [oidc.issuer])
        claims = token.claims
        if oidc.client_id not in token.audiences or claims.get("azp", oidc.client_id) != oidc.client_id:
            raise InvalidToken("the ID token is for another audience")
        if claims.get("nonce") != flow_state["nonce"]:
            raise InvalidToken("the ID token is that of another sign-in")
        required_claims = {oidc.issuer.user_claim or "email", oidc.issuer.groups_claim}
        required_claims |= set() if oidc.issuer.user_claim else {"email_verified"}
        if not required_claims <= claims.keys() and "userinfo_endpoint" in metadata:
            claims = await _with_user_info(claims, metadata, tokens["access_token"])
        return identity_from_claims(claims, oidc.issuer), tokens

    async def _metadata(self, oidc: OidcConfig) -> Object:
        issuer, fresh_until, metadata = self._metadata_cache
        if issuer != oidc.issuer.url or clock.monotonic() > fresh_until:
            metadata = await fetch_issuer_metadata(oidc.issuer.url, PROVIDER_HOSTS)
            self._metadata_cache = oidc.issuer.url, clock.monotonic() + _METADATA_TTL_SECONDS, metadata
        return metadata


async def _with_user_info(claims: Object, metadata: Object, access_token: str) -> Object:
    """Add the userinfo claims. Many providers leave groups out of the ID token, which could disable a `deny`."""
    headers = {"authorization": f"Bearer {access_token}"}
    fetched = await fetch(str(metadata["userinfo_endpoint"]), PROVIDER_HOSTS, headers=headers)
    more = fetched.raise_for_status().json()
    if more.get("sub") != claims.get("sub"):
        raise InvalidToken("the provider's user info is another person's")
    if "email" in claims and more.get("email") != claims["email"]:
        more.pop("email_verified", None)
    return more | claims
