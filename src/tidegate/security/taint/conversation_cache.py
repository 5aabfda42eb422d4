"""Keeps the conversations that are in use in memory, and in step with the database."""

import hmac
from collections.abc import Collection
from functools import cached_property
from weakref import WeakValueDictionary

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.lru import lru_put
from tidegate.core.wire.codec import encode
from tidegate.security.taint.conversations import (
    ConversationKey,
    StoredConversation,
    select_conversation,
    select_conversations,
)
from tidegate.security.taint.store import TaintKey
from tidegate.store.database import Database
from tidegate.store.secret import Secret
from tidegate.store.tables import conversations

MAX_CACHED = 1_000
"""Conversations that stay in memory when none of their calls is running."""
MAX_CHANGES = 500
"""Rows that one refresh reads. It must be below `MAX_CONVERSATIONS`, or a row could come and go unseen."""

_DIGEST_BYTES = 8


class CachedConversation:
    """One conversation's state. It is kept up to date for as long as anything refers to it."""

    stored: StoredConversation | None = None
    """None until it has been loaded."""
    last_typed: tuple[str, str] | None = None
    """A digest of the texts that were last vouched for, and the stored digests just after that."""


class ConversationCache:
    """Loads each conversation when it is first named. So what a refresh costs does not depend on how many there are."""

    def __init__(self, database: Database, secret: Secret) -> None:
        self._database = database
        self._secret = secret
        self._live: WeakValueDictionary[ConversationKey, CachedConversation] = WeakValueDictionary()
        self._recent: dict[ConversationKey, CachedConversation] = {}

    def peek(self, key: ConversationKey) -> StoredConversation | None:
        cached = self._live.get(key)
        return cached.stored if cached else None

    async def load(self, key: ConversationKey) -> CachedConversation:
        # Registered before it is read, so that no change slips through between the two.
        cached = self._live.setdefault(key, CachedConversation())
        lru_put(self._recent, key, cached, MAX_CACHED)
        if cached.stored is None:
            async with self._database.read() as connection:
                stored = await select_conversation(connection, key)
            cached.stored = cached.stored or stored
        return cached

    async def load_changes(self, connection: AsyncConnection, since: int, changed_hosts: Collection[TaintKey]) -> None:
        """Update what is in memory. A host whose own taint has changed may have had its conversations cleared."""
        if not self._live:
            return
        changed = await select_conversations(connection, conversations.c.version > since, limit=MAX_CHANGES)
        for key, stored in changed.items():
            if cached := self._live.get(key):
                cached.stored = stored
        is_incomplete = since < 0 or len(changed) == MAX_CHANGES
        if not (is_incomplete or changed_hosts):
            return
        for key in [key for key in self._live if is_incomplete or key.host in changed_hosts]:
            self._recent.pop(key, None)
            if cached := self._live.get(key):
                cached.stored = await select_conversation(connection, key)

    def digest(self, key: ConversationKey, typed: object) -> str:
        """Return the form in which something typed is stored. Without the secret, no guess at it can be tested."""
        return hmac.digest(self._typed_key, encode([key, typed]), "sha256")[:_DIGEST_BYTES].hex()

    @cached_property
    def _typed_key(self) -> bytes:
        return self._secret.derive_key("typed destinations 1")
