"""Access tokens that have been verified, so that each later request is a look-up in memory."""

import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.auth.model import Issuer
from tidegate.core.principal import Principal
from tidegate.store.grants import Grant, select_grants
from tidegate.store.tables import oauth_grants, wrapped_keys

MAX_REMEMBERED = 100_000
TOKEN_SECONDS = 3600
SIGNING = "signing"
"""The purpose of the keys that sign them."""


class BadToken(Exception):
    """Its message says what is wrong, and holds nothing of the token."""


class Pass(NamedTuple):
    principal: Principal
    endpoint: str
    """The path that it is good for, or "" for all."""
    expires_at: float
    issuer: Issuer | None = None
    """None for the gateway's own."""
    grant: Grant | None = None


class Passes:
    def __init__(self, on_revoked: Callable[[Principal], None]) -> None:
        self.changes = 0
        """A verification that a change overtook has to be made again."""
        self._on_revoked = on_revoked
        self._by_digest: dict[str, Pass] = {}
        self.find = self._by_digest.get

    def remember(self, digest: str, verified: Pass) -> None:
        self._by_digest[digest] = verified
        if len(self._by_digest) > MAX_REMEMBERED:
            del self._by_digest[next(iter(self._by_digest))]

    def drop_expired(self) -> None:
        now = time.time()
        self._drop(lambda one: one.expires_at < now)

    def revoke_unless(self, is_still_good: Callable[[Pass], bool]) -> None:
        """After a reload. The rest are verified again when they next come."""
        self.changes += 1
        ended = {one.principal for one in self._by_digest.values() if not is_still_good(one)}
        self._by_digest.clear()
        for principal in ended:
            self._on_revoked(principal)

    async def read(self, connection: AsyncConnection, since: int) -> None:
        revoked = await select_grants(connection, oauth_grants.c.revoked_in > since)
        is_new_key = wrapped_keys.c.purpose == SIGNING, wrapped_keys.c.version > since
        has_new_key = bool(await connection.scalar(select(wrapped_keys.c.id).where(*is_new_key)))
        if revoked or has_new_key:
            self.changes += 1
            ids = {grant.id for grant in revoked}
            self._drop(lambda one: has_new_key or bool(one.grant and one.grant.id in ids))
        for principal in {grant.principal for grant in revoked}:
            self._on_revoked(principal)

    def _drop(self, is_meant: Callable[[Pass], bool]) -> None:
        for digest in [digest for digest, one in self._by_digest.items() if is_meant(one)]:
            del self._by_digest[digest]
