"""Authenticates OAuth clients at the token and revocation endpoints."""

import base64
import hmac
from urllib.parse import unquote_plus

from tidegate.auth.identity.key_store import key_digest
from tidegate.auth.identity.token_cache import InvalidToken
from tidegate.auth.oauth.clients import OAuthClientInfo, OAuthClientRegistry
from tidegate.auth.oauth.forms import FormFields, OAuthError
from tidegate.auth.oauth.jwts import CLOCK_SKEW, JwksCache, Jwt
from tidegate.core.net.request import HttpRequest
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.upstream.accounts.oauth_client import JWT_ASSERTION

_MAX_ASSERTION_TTL_SECONDS = 3600


async def authenticate_client(
    request: HttpRequest, form: FormFields, clients: OAuthClientRegistry, one_time_tokens: OneTimeTokens, issuer: str
) -> OAuthClientInfo:
    """Return the request's client, or raise `invalid_client`.

    A confidential client must prove itself with its secret or a signed assertion.
    """
    client_id, candidate_secrets = form.get("client_id"), [form.get("client_secret", "")]
    try:
        assertion = Jwt.parse(form["client_assertion"]) if "client_assertion" in form else None
        if pair := _basic_credentials(request):
            # Both parts should be URL-encoded, but not every client does that.
            client_id, candidate_secrets = unquote_plus(pair[0]), [unquote_plus(pair[1]), pair[1]]
        client_id = client_id or (assertion and assertion.string_claim("sub"))
        if not client_id or form.get("client_id", client_id) != client_id:
            raise InvalidToken("the request names no client, or two")
        client = await clients.find(client_id)
        if assertion and form.get("client_assertion_type") == JWT_ASSERTION:
            await _check_assertion(assertion, client, one_time_tokens, issuer)
        elif client.is_confidential and not any(_secret_matches(client, secret) for secret in candidate_secrets):
            raise InvalidToken("its secret or assertion is missing or wrong")
    except InvalidToken as error:
        cause = f"The client has not proved itself: {error}."
        raise OAuthError("invalid_client", cause, status=401, client=client_id) from None
    return client


def _basic_credentials(request: HttpRequest) -> tuple[str, str] | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        name, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        raise InvalidToken("its Authorization header cannot be read") from None
    return name, secret


def _secret_matches(client: OAuthClientInfo, secret: str) -> bool:
    return hmac.compare_digest(key_digest(secret.encode()), client.secret_digest or "")


async def _check_assertion(token: Jwt, client: OAuthClientInfo, one_time_tokens: OneTimeTokens, issuer: str) -> None:
    keys = await client.keys.for_token(token) if isinstance(client.keys, JwksCache) else client.keys
    token.verify(keys or [], client.id)
    audiences = {audience.rstrip("/") for audience in token.audiences}
    if token.claims.get("sub") != client.id or not audiences & {issuer, f"{issuer}/oauth/token"}:
        raise InvalidToken("its assertion is for another client or audience")
    ttl, jti = token.seconds_left, token.string_claim("jti")
    if ttl > _MAX_ASSERTION_TTL_SECONDS + 2 * CLOCK_SKEW or not jti:
        raise InvalidToken("its assertion has no jti, or lasts over an hour")
    if not await one_time_tokens.record_first_use("client assertion", f"{client.id} {jti}", ttl):
        raise InvalidToken("its assertion was used before")
