"""Access tokens that have been verified, so that each later request is a look-up in memory."""

import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.config.auth.model import Issuer
from tidegate.core.principal import Principal
from tidegate.core.recent import put_newest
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
    key_id: str | None = None
    """Of the gateway's key that signed it."""
    is_app: bool = False
    """Whether a person signed in to its client, which a program acting for itself does not."""


class Passes:
    def __init__(self, on_revoked: Callable[[Principal], None]) -> None:
        self.changes = 0
        """A verification that a change overtook has to be made again."""
        self._on_revoked = on_revoked
        self._by_digest: dict[str, Pass] = {}
        self._admitted: dict[tuple[Principal, object], Pass] = {}
        """Who may have a stream or call open: those outlast a token's place above."""
        self.find = self._by_digest.get

    def remember(self, digest: str, verified: Pass) -> None:
        put_newest(self._by_digest, digest, verified, MAX_REMEMBERED)
        source = verified.grant.id if verified.grant else verified.issuer
        put_newest(self._admitted, (verified.principal, source), verified, MAX_REMEMBERED)

    def drop_expired(self) -> None:
        now = time.time()
        self._drop(lambda one: one.expires_at < now)

    def revoke_unless(self, is_still_good: Callable[[Pass], bool]) -> None:
        """After a reload. The rest are verified again when they next come."""
        self.changes += 1
        self._by_digest.clear()
        self._revoke(lambda one: not is_still_good(one))

    async def read(self, connection: AsyncConnection, since: int) -> None:
        is_changed = (oauth_grants.c.revoked_in > since) | (oauth_grants.c.regrouped_in > since)
        changed = {grant.id: grant for grant in await select_grants(connection, is_changed)}
        query = select(wrapped_keys.c.id, wrapped_keys.c.version)
        keys = (await connection.execute(query.where(wrapped_keys.c.purpose == SIGNING))).all()
        has_new_key, key_ids = any(key.version > since for key in keys), {key.id for key in keys}

        def has_ended(one: Pass) -> bool:
            if one.grant is None:
                return False
            grant = changed.get(one.grant.id, one.grant)
            is_as_it_was = grant.revoked_in is None and grant.principal == one.principal
            return not is_as_it_was or (has_new_key and one.key_id not in key_ids)

        if changed or has_new_key:
            self.changes += 1
            self._drop(has_ended)
            self._revoke(has_ended)

    def _revoke(self, has_ended: Callable[[Pass], bool]) -> None:
        for key in [key for key, one in self._admitted.items() if has_ended(one)]:
            self._on_revoked(self._admitted.pop(key).principal)

    def _drop(self, is_meant: Callable[[Pass], bool]) -> None:
        for digest in [digest for digest, one in self._by_digest.items() if is_meant(one)]:
            del self._by_digest[digest]
