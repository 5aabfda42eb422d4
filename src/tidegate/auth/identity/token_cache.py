"""Caches verified access tokens, so that each later request with one costs a lookup in memory."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.grants import Grant, select_grants
from tidegate.config.auth.providers import IssuerConfig
from tidegate.core import clock
from tidegate.core.lru import lru_put
from tidegate.core.principal import Principal
from tidegate.store.tables import oauth_grants, wrapped_keys

MAX_CACHED_TOKENS = 100_000
ACCESS_TOKEN_TTL_SECONDS = 3600
SIGNING_KEY_PURPOSE = "signing"
"""The purpose under which the keys that sign access tokens are stored."""


class InvalidToken(Exception):
    """A credential was refused. The message says why, and holds nothing of the credential."""


class VerifiedToken(NamedTuple):
    """What an access token was found to stand for."""

    principal: Principal
    endpoint: str
    """The path that the token is valid for, or "" for all."""
    expires_at: float
    issuer: IssuerConfig | None = None
    """None for a token that the gateway issued."""
    grant: Grant | None = None
    key_id: str | None = None
    """The id of the gateway's key that signed it."""
    is_app: bool = False
    """Whether a person signed in to its client. False for a program that acts for itself."""


class TokenCache:
    """Verified tokens by digest. When one is revoked, `on_revoked` is called with its principal."""

    def __init__(self) -> None:
        self.generation = 0
        """A counter that changes on every revocation or reload. A verification that it overtook must be repeated."""
        self.on_revoked: list[Callable[[Principal], None]] = []
        self._by_digest: dict[str, VerifiedToken] = {}
        self._by_principal: dict[tuple[Principal, object], VerifiedToken] = {}
        """The principals that may have a stream or a call open. Those can outlast the token's entry in `_by_digest`."""
        self.get = self._by_digest.get

    def put(self, digest: str, verified: VerifiedToken) -> None:
        lru_put(self._by_digest, digest, verified, MAX_CACHED_TOKENS)
        source = verified.grant.id if verified.grant else verified.issuer
        lru_put(self._by_principal, (verified.principal, source), verified, MAX_CACHED_TOKENS)

    def drop_expired(self) -> None:
        now = clock.time()
        self._evict_where(lambda token: token.expires_at < now)

    def revoke_unless(self, is_still_valid: Callable[[VerifiedToken], bool]) -> None:
        """Revoke the tokens that a reloaded config does not allow. The rest are verified again at their next use."""
        self.generation += 1
        self._by_digest.clear()
        self._revoke_where(lambda token: not is_still_valid(token))

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        """Revoke the tokens whose grant was revoked or regrouped, or whose signing key went, after version `since`."""
        is_changed = (oauth_grants.c.revoked_in > since) | (oauth_grants.c.regrouped_in > since)
        changed = {grant.id: grant for grant in await select_grants(connection, is_changed)}
        query = select(wrapped_keys.c.id, wrapped_keys.c.version)
        keys = (await connection.execute(query.where(wrapped_keys.c.purpose == SIGNING_KEY_PURPOSE))).all()
        has_new_key, key_ids = any(key.version > since for key in keys), {key.id for key in keys}

        def is_revoked(token: VerifiedToken) -> bool:
            if token.grant is None:
                return False
            grant = changed.get(token.grant.id, token.grant)
            is_unchanged = grant.revoked_in is None and grant.principal == token.principal
            return not is_unchanged or (has_new_key and token.key_id not in key_ids)

        if changed or has_new_key:
            self.generation += 1
            self._evict_where(is_revoked)
            self._revoke_where(is_revoked)

    def _revoke_where(self, predicate: Callable[[VerifiedToken], bool]) -> None:
        for key in [key for key, token in self._by_principal.items() if predicate(token)]:
            principal = self._by_principal.pop(key).principal
            for callback in self.on_revoked:
                callback(principal)

    def _evict_where(self, predicate: Callable[[VerifiedToken], bool]) -> None:
        for digest in [digest for digest, token in self._by_digest.items() if predicate(token)]:
            del self._by_digest[digest]
