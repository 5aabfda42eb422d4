"""Parses and verifies JWTs, whoever signed them, and caches issuers' keys. Failures raise `InvalidToken`."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from joserfc import jwk, jws
from joserfc.errors import JoseError

from tidegate.auth.identity.token_cache import InvalidToken
from tidegate.core import clock
from tidegate.core.net.safe_fetch import FetchError
from tidegate.core.wire.codec import Object, decode
from tidegate.upstream.accounts.oauth_client import metadata_list

ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
CLOCK_SKEW = 30

_JWKS_TTL_SECONDS, _MIN_FETCH_INTERVAL = 600, 5
_MAX_KEYS = 50


class _JwsRegistry(jws.JWSRegistry):
    max_header_length = 16_000  # Some headers hold a certificate chain.


_REGISTRY = _JwsRegistry(algorithms=ALGORITHMS, strict_check_header=False)


class Jwt(NamedTuple):
    """A parsed JWT. Nothing in it can be trusted until `verify` has passed."""

    text: str
    header: Object
    claims: Object

    @staticmethod
    def parse(text: str) -> "Jwt":
        """Decode a token without verifying it. Only RSA and ECDSA signatures are accepted."""
        try:
            header, claims = (decode(base64.urlsafe_b64decode(part + "=="), 20) for part in text.split(".")[:-1])
        except ValueError:
            header = claims = None
        if type(header) is not dict or type(claims) is not dict:
            raise InvalidToken("the token is no JWT")
        if header.get("alg") not in ALGORITHMS:
            raise InvalidToken("the token is unsigned, or not signed with RSA or ECDSA")
        return Jwt(text, header, claims)

    @property
    def type(self) -> str:
        return str(self.header.get("typ", "")).lower().removeprefix("application/")

    @property
    def audiences(self) -> list[str]:
        given = self.claims.get("aud")
        return [audience for audience in (given if isinstance(given, list) else [given]) if isinstance(audience, str)]

    @property
    def seconds_left(self) -> float:
        """How much longer a token that has passed `verify` will go on passing it."""
        return float(self.claims["exp"] - clock.time() + CLOCK_SKEW)

    def string_claim(self, *names: str) -> str | None:
        """Return the first of these claims that is printable text."""
        values = (self.claims.get(name) for name in names)
        return next((value for value in values if type(value) is str and value and value.isprintable()), None)

    def verify(self, keys: Iterable[jwk.Key], issuer: str, skew: int = CLOCK_SKEW) -> None:
        """Check the signature, the issuer and the lifetime. The caller must check the audience.

        joserfc's claims registry is not used: it also refuses an `iat` in the future, and puts no bound on `exp`.
        """
        if not any(map(self._is_signed_by, keys)):
            raise InvalidToken("the token is not signed by its issuer")
        if self.claims.get("iss") != issuer:
            raise InvalidToken("the token is from another issuer")
        expires_at, not_before, now = self.claims.get("exp"), self.claims.get("nbf", 0), clock.time()
        if not isinstance(expires_at, int | float) or not now - skew < expires_at < 2**40:
            raise InvalidToken("the token has expired")
        if not isinstance(not_before, int | float) or not_before > now + skew:
            raise InvalidToken("the token is not valid yet")

    def _is_signed_by(self, key: jwk.Key) -> bool:
        if key.kid and self.header.get("kid") not in (None, key.kid):
            return False
        try:
            jws.deserialize_compact(self.text, key, registry=_REGISTRY)
        except (JoseError, ValueError, TypeError):
            return False
        return True


def parse_jwks(key_set: Object) -> list[jwk.Key]:
    """Return the RSA and EC keys of a JWK set, skipping any that are malformed."""
    keys: list[jwk.Key] = []
    for entry in metadata_list(key_set, "keys")[:_MAX_KEYS]:
        if isinstance(entry, dict) and entry.get("kty") in ("RSA", "EC"):
            with suppress(JoseError, ValueError, TypeError, KeyError):
                keys.append(jwk.import_key(entry))
    return keys


class JwksCache:
    """One issuer's keys. They are fetched again when old or when a token names an unknown key, at a limited rate."""

    def __init__(self, fetch_jwks: Callable[[], Awaitable[Object]]) -> None:
        self._fetch_jwks = fetch_jwks
        self._keys: list[jwk.Key] = []
        self._fetched_at = self._tried_at = -float("inf")
        self._last_error = ""
        self._fetch_lock = asyncio.Lock()

    async def for_token(self, token: Jwt) -> list[jwk.Key]:
        if self._needs_fetch(token):
            async with self._fetch_lock:
                if self._needs_fetch(token):
                    await self._fetch()
        if not self._keys:
            raise InvalidToken(f"the keys of the issuer cannot be had: {self._last_error}")
        return self._keys

    def _needs_fetch(self, token: Jwt) -> bool:
        now, key_id = clock.monotonic(), token.header.get("kid")
        is_known = any(key_id in (None, key.kid) for key in self._keys)
        is_fresh = is_known and now < self._fetched_at + _JWKS_TTL_SECONDS
        return not is_fresh and now > self._tried_at + _MIN_FETCH_INTERVAL

    async def _fetch(self) -> None:
        try:
            self._keys, self._last_error = parse_jwks(await self._fetch_jwks()), "it lists none"
            self._fetched_at = clock.monotonic()
        except FetchError as error:
            self._last_error = str(error)
        self._tried_at = clock.monotonic()
