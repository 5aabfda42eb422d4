"""From a request's bearer token to its principal."""

import time
from collections.abc import Awaitable, Callable

from tidegate.auth.identity.directory import Directory
from tidegate.auth.identity.key_cache import KeyCache
from tidegate.auth.identity.key_store import key_digest
from tidegate.auth.identity.token_cache import InvalidToken, TokenCache, VerifiedToken
from tidegate.core.net.request import HttpRequest
from tidegate.core.principal import Principal


class Authenticator:
    def __init__(
        self,
        key_cache: KeyCache,
        token_cache: TokenCache,
        directory: Directory,
        verify: Callable[[str], Awaitable[VerifiedToken]],
    ) -> None:
        self._key_cache = key_cache
        self._token_cache = token_cache
        self._directory = directory
        self._verify = verify

    async def authenticate(self, request: HttpRequest, endpoint: str) -> tuple[Principal, bool]:
        """Whose the credential is, and whether it is an AI app's. Raises `InvalidToken`."""
        token = bearer_token(request)
        digest = key_digest(token)
        principal, is_app = self._key_cache.principals.get(digest), False
        if principal is None and token.count(b".") == 2:
            verified = self._token_cache.get(digest) or await self._verify_and_cache(token, digest)
            if verified.expires_at <= time.time():
                raise InvalidToken("the token has expired")
            if verified.endpoint not in ("", endpoint):
                raise InvalidToken("the token is for another endpoint")
            principal, is_app = verified.principal, verified.is_app
        if not (principal := principal or await self._key_cache.find_fresh(token)):
            raise InvalidToken("the key is not known" if token else "there is no bearer token")
        if self._directory.is_deactivated(principal.user):
            raise InvalidToken("the directory has deactivated its user")
        return principal, is_app or digest in self._key_cache.app_key_digests

    def token_expiry(self, request: HttpRequest) -> float | None:
        """When the token of an admitted request expires. None for a key, which does not."""
        digest = key_digest(token := bearer_token(request))
        if token.count(b".") != 2 or digest in self._key_cache.principals:
            return None
        # It is forgotten only on expiry, revocation or a reload. Then the client must come again.
        verified = self._token_cache.get(digest)
        return verified.expires_at if verified else 0

    async def _verify_and_cache(self, token: bytes, digest: str) -> VerifiedToken:
        while True:
            generation = self._token_cache.generation
            verified = await self._verify(token.decode("latin-1"))
            if generation == self._token_cache.generation:
                self._token_cache.put(digest, verified)
                return verified


def bearer_token(request: HttpRequest) -> bytes:
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    return credential.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
