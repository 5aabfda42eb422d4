"""Short-lived JWTs that tell an upstream server who is calling, for the servers that are configured to get them."""

from functools import cached_property
from typing import TYPE_CHECKING

from tidegate.auth.identity.signing import ALGORITHM, derive_signing_key, public_jwk
from tidegate.core import clock
from tidegate.core.principal import Principal
from tidegate.core.wire.codec import Object
from tidegate.core.wire.revisions import GATEWAY_META
from tidegate.store.secret import Secret

if TYPE_CHECKING:
    from joserfc.jwk import ECKey

META_KEY = GATEWAY_META + "identity"
JWT_TYPE = "tidegate-identity+jwt"
TTL_SECONDS = 120

_CACHE_SECONDS = 30


class IdentityAssertions:
    """Signs identity assertions, with a key derived from the gateway's secret."""

    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._cache: dict[tuple[Principal, str, str], str] = {}
        self._cache_started_at = 0

    def public_keys(self) -> Object:
        """Return the JWK set with which servers verify the assertions."""
        return {"keys": [public_jwk(self._key, self._key.thumbprint())]}

    def issue(self, principal: Principal, issuer: str, server: str) -> str:
        """Return an assertion of `principal` for `server`.

        It is reused for a while, so that most calls sign nothing.
        """
        now = int(clock.time())
        if not self._cache_started_at <= now < self._cache_started_at + _CACHE_SECONDS:
            self._cache, self._cache_started_at = {}, now
        key = principal, issuer, server
        if key not in self._cache:
            self._cache[key] = self._sign(principal, issuer, server, now)
        return self._cache[key]

    def _sign(self, principal: Principal, issuer: str, server: str, now: int) -> str:
        from joserfc import jwt  # Slow to import, and most gateways sign nothing.

        header = {"alg": ALGORITHM, "typ": JWT_TYPE, "kid": self._key.thumbprint()}
        identity_claims = {"sub": principal.user, "client_id": principal.client, "groups": sorted(principal.groups)}
        claims = {"iss": issuer, "aud": server, "iat": now, "exp": now + TTL_SECONDS}
        return jwt.encode(header, claims | identity_claims, self._key)

    @cached_property
    def _key(self) -> "ECKey":
        return derive_signing_key(self._secret.derive_key("identity 1"))
