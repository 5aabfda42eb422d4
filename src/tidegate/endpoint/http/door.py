"""From a request's bearer token to its principal."""

import time
from collections.abc import Awaitable, Callable

from tidegate.core.principal import Principal
from tidegate.endpoint.http.request import Request
from tidegate.identity.directory import Directory
from tidegate.identity.keyring import Keyring
from tidegate.identity.keys import key_digest
from tidegate.identity.passes import BadToken, Pass, Passes


class Door:
    def __init__(
        self,
        keyring: Keyring,
        passes: Passes,
        directory: Directory,
        verify: Callable[[str], Awaitable[Pass]],
    ) -> None:
        self._keyring = keyring
        self._passes = passes
        self._directory = directory
        self._verify = verify

    async def identify(self, request: Request, endpoint: str) -> tuple[Principal, bool]:
        """Whose the credential is, and whether it is an AI app's. Raises `BadToken`."""
        token = bearer_token(request)
        digest = key_digest(token)
        principal, is_app = self._keyring.find_digest(digest), False
        if principal is None and token.count(b".") == 2:
            known = self._passes.find(digest) or await self._verified(token, digest)
            if known.expires_at <= time.time():
                raise BadToken("the token has expired")
            if known.endpoint not in ("", endpoint):
                raise BadToken("the token is for another endpoint")
            principal, is_app = known.principal, known.is_app
        if not (principal := principal or await self._keyring.find_fresh(token)):
            raise BadToken("the key is not known" if token else "there is no bearer token")
        if self._directory.has_left(principal.user):
            raise BadToken("the directory has deactivated its user")
        return principal, is_app or digest in self._keyring.of_apps

    def expiry_of(self, request: Request) -> float | None:
        """When the token of an admitted request expires. None for a key, which does not."""
        digest = key_digest(token := bearer_token(request))
        if token.count(b".") != 2 or self._keyring.find_digest(digest):
            return None
        # It is forgotten only on expiry, revocation or a reload. Then the client must come again.
        known = self._passes.find(digest)
        return known.expires_at if known else 0

    async def _verified(self, token: bytes, digest: str) -> Pass:
        while True:
            changes = self._passes.changes
            verified = await self._verify(token.decode("latin-1"))
            if changes == self._passes.changes:
                self._passes.remember(digest, verified)
                return verified


def bearer_token(request: Request) -> bytes:
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    return credential.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
