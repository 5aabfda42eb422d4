"""Access tokens that have been verified, so that each later request is a look-up in memory."""

import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.grants import Grant, select_grants
from tidegate.config.auth.providers import IssuerConfig
from tidegate.core.lru import lru_put
from tidegate.core.principal import Principal
from tidegate.store.tables import oauth_grants, wrapped_keys

MAX_CACHED_TOKENS = 100_000
ACCESS_TOKEN_TTL_SECONDS = 3600
SIGNING_KEY_PURPOSE = "signing"
"""The purpose of the keys that sign them."""


class InvalidToken(Exception):
    """Its message says what is wrong, and holds nothing of the token."""


class VerifiedToken(NamedTuple):
    principal: Principal
    endpoint: str
    """The path that it is good for, or "" for all."""
    expires_at: float
    issuer: IssuerConfig | None = None
    """None for the gateway's own."""
    grant: Grant | None = None
    key_id: str | None = None
    """Of the gateway's key that signed it."""
    is_app: bool = False
    """Whether a person signed in to its client, which a program acting for itself does not."""


class TokenCache:
    def __init__(self) -> None:
        self.generation = 0
        """A verification that a change overtook has to be made again."""
        self.on_revoked: list[Callable[[Principal], None]] = []
        self._by_digest: dict[str, VerifiedToken] = {}
        self._by_principal: dict[tuple[Principal, object], VerifiedToken] = {}
        """Who may have a stream or call open: those outlast a token's place above."""
        self.get = self._by_digest.get

    def put(self, digest: str, verified: VerifiedToken) -> None:
        lru_put(self._by_digest, digest, verified, MAX_CACHED_TOKENS)
        source = verified.grant.id if verified.grant else verified.issuer
        lru_put(self._by_principal, (verified.principal, source), verified, MAX_CACHED_TOKENS)

    def drop_expired(self) -> None:
        now = time.time()
        self._evict_where(lambda one: one.expires_at < now)

    def revoke_unless(self, is_still_valid: Callable[[VerifiedToken], bool]) -> None:
        """After a reload. The rest are verified again when they next come."""
        self.generation += 1
        self._by_digest.clear()
        self._revoke_where(lambda one: not is_still_valid(one))

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        is_changed = (oauth_grants.c.revoked_in > since) | (oauth_grants.c.regrouped_in > since)
        changed = {grant.id: grant for grant in await select_grants(connection, is_changed)}
        query = select(wrapped_keys.c.id, wrapped_keys.c.version)
        keys = (await connection.execute(query.where(wrapped_keys.c.purpose == SIGNING_KEY_PURPOSE))).all()
        has_new_key, key_ids = any(key.version > since for key in keys), {key.id for key in keys}

        def is_revoked(one: VerifiedToken) -> bool:
            if one.grant is None:
                return False
            grant = changed.get(one.grant.id, one.grant)
            is_as_it_was = grant.revoked_in is None and grant.principal == one.principal
            return not is_as_it_was or (has_new_key and one.key_id not in key_ids)

        if changed or has_new_key:
            self.generation += 1
            self._evict_where(is_revoked)
            self._revoke_where(is_revoked)

    def _revoke_where(self, predicate: Callable[[VerifiedToken], bool]) -> None:
        for key in [key for key, one in self._by_principal.items() if predicate(one)]:
            principal = self._by_principal.pop(key).principal
            for callback in self.on_revoked:
                callback(principal)

    def _evict_where(self, predicate: Callable[[VerifiedToken], bool]) -> None:
        for digest in [digest for digest, one in self._by_digest.items() if predicate(one)]:
            del self._by_digest[digest]
