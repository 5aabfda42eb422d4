"""Verifying an access token when it is first seen."""

from tidegate.config.auth.model import BY_CONFIG, Auth, Issuer
from tidegate.core import names
from tidegate.core.principal import Principal
from tidegate.endpoint.http.services import Services
from tidegate.identity.passes import BadToken, Pass
from tidegate.oauth.clients import is_allowed, needs_no_entry
from tidegate.oauth.issuers import Issuers, person_in
from tidegate.oauth.jwts import Jwt
from tidegate.oauth.minting import TYPE, Mint
from tidegate.store.grants import Grant, find_grant


class Bearers:
    def __init__(self, services: Services, mint: Mint, issuers: Issuers) -> None:
        self._services = services
        self._mint = mint
        self._issuers = issuers

    async def verify(self, text: str) -> Pass:
        token = Jwt.parse(text)
        is_ours = token.claims.get("iss") == self._services.site.url and token.type == TYPE
        verified = await (self._ours(token) if is_ours else self._anothers(token))
        if not self.is_still_good(verified):
            raise BadToken("its client is not allowed, or its provider is no longer set up")
        return verified

    def is_still_good(self, verified: Pass) -> bool:
        auth = self._services.config.auth
        if verified.grant:
            return still_stands(verified.grant, auth)
        return verified.issuer in auth.issuers and is_allowed(auth, verified.principal.client, None)

    async def _ours(self, token: Jwt) -> Pass:
        grant_id = await self._mint.grant_id_in(token)
        async with self._services.database.read() as connection:
            grant = await find_grant(connection, grant_id)
        if grant is None or not grant.is_live:
            raise BadToken("the token was revoked")
        endpoint = self._services.site.path_of(token.claims["aud"])
        assert endpoint is not None
        expires_at, key_id = token.claims["exp"], token.header["kid"]
        is_app = grant.vouched_by != BY_CONFIG
        return Pass(grant.principal, endpoint, expires_at, None, grant, key_id, is_app)

    async def _anothers(self, token: Jwt) -> Pass:
        try:
            issuer = await self._issuers.check(token, list(self._services.config.auth.issuers))
        except BadToken:
            if self._services.site.is_public or not await self._mint.names_our_key(token):
                raise
            raise BadToken(
                "the token was issued at another address. Replicas need one `public_url`"
            ) from None
        if token.type not in ("", "jwt", TYPE):
            raise BadToken("the token is no access token")
        if "cnf" in token.claims:
            raise BadToken("the token is bound to a key, which the gateway cannot check")
        endpoint, person = self._endpoint_of(token, issuer), person_in(token.claims, issuer)
        client = token.text_of("client_id", "azp", "appid", "cid") or issuer.url
        if not names.is_well_formed(client):
            raise BadToken("the token names a malformed client")
        await self._issuers.admit(person)
        principal = Principal(person.user, client, frozenset(person.groups))
        # How RFC 9068, Auth0 and Entra mark a token that a client got for itself.
        is_own = person.subject in (client, f"{client}@clients") or token.text_of("idtyp") == "app"
        return Pass(principal, endpoint, token.claims["exp"], issuer, is_app=not is_own)

    def _endpoint_of(self, token: Jwt, issuer: Issuer) -> str:
        if issuer.audience:
            paths: list[str | None] = [""] if issuer.audience in token.audiences else []
        else:
            paths = list(map(self._services.site.path_of, token.audiences))
        if (
            widest := min((path for path in paths if path is not None), key=len, default=None)
        ) is None:
            raise BadToken("the token is for another audience")
        return widest


def still_stands(grant: Grant, auth: Auth) -> bool:
    """Whether the config would let it be granted today."""
    known = auth.clients.get(grant.client)
    if grant.vouched_by == BY_CONFIG:
        return known is not None and (known.user, known.id, known.groups) == grant.principal
    return (
        grant.vouched_by in auth.vouchers
        and (known is not None or needs_no_entry(grant.client))
        and is_allowed(auth, grant.client, grant.redirect_uri)
    )
