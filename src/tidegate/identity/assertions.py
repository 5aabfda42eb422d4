"""Short-lived, signed statements of who is calling, for the servers that ask to know."""

import time
from functools import cached_property
from typing import TYPE_CHECKING

from tidegate.core.principal import Principal
from tidegate.identity.signing import ALGORITHM, public_part, signing_key
from tidegate.store.secret import Secret
from tidegate.wire.codec import Object
from tidegate.wire.revisions import GATEWAY_META

if TYPE_CHECKING:
    from joserfc.jwk import ECKey

META_KEY = GATEWAY_META + "identity"
TYPE = "tidegate-identity+jwt"
LIFE_SECONDS = 120

_REUSED_FOR = 30


class Assertions:
    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._signed: dict[tuple[Principal, str, str], str] = {}
        self._signed_at = 0

    def public_keys(self) -> Object:
        return {"keys": [public_part(self._key, self._key.thumbprint())]}

    def of(self, principal: Principal, issuer: str, server: str) -> str:
        """One signature serves for a while, so that a call does not pay for its own."""
        now = int(time.time())
        if not self._signed_at <= now < self._signed_at + _REUSED_FOR:
            self._signed, self._signed_at = {}, now
        key = principal, issuer, server
        if key not in self._signed:
            self._signed[key] = self._sign(principal, issuer, server, now)
        return self._signed[key]

    def _sign(self, principal: Principal, issuer: str, server: str, now: int) -> str:
        from joserfc import jwt

        header = {"alg": ALGORITHM, "typ": TYPE, "kid": self._key.thumbprint()}
        who = {
            "sub": principal.user,
            "client_id": principal.client,
            "groups": sorted(principal.groups),
        }
        claims = {"iss": issuer, "aud": server, "iat": now, "exp": now + LIFE_SECONDS}
        return jwt.encode(header, claims | who, self._key)

    @cached_property
    def _key(self) -> "ECKey":
        return signing_key(self._secret.key_for("identity 1"))
