"""Writes a caller's taint before it reads the text, and keeps every principal's taint in memory."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.call import Call, ReadLabels
from tidegate.core.conversation import Conversation
from tidegate.core.principal import Principal
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.security.taint.conversation_cache import CachedConversation, ConversationCache
from tidegate.security.taint.conversations import MAX_TYPED, ConversationKey, add_conversation_taint, add_typed
from tidegate.security.taint.store import CLEAN, Taint, TaintKey, add_taint, select_taints
from tidegate.store.database import Database
from tidegate.store.errors import DatabaseError, DatabaseUnavailable
from tidegate.store.secret import Secret
from tidegate.store.sync import CacheSync
from tidegate.store.tables import taints

log = logging.getLogger(__name__)

_MAX_INLINE_TYPED = 10_000
"""Characters. More are read in a thread, so that one user's long message delays no other call."""


class TaintTracker:
    """Every principal's taint, and each conversation's. A principal that is missing from memory is clean.

    Where a method takes a conversation, None stands for a request that names none.
    """

    def __init__(self, database: Database, cache_sync: CacheSync, secret: Secret) -> None:
        self._database = database
        self._cache_sync = cache_sync
        self._by_key: dict[TaintKey, Taint] = {}
        self._conversations = ConversationCache(database, secret)
        self._write_lock = asyncio.Lock()

    def get(self, principal: Principal, conversation: Conversation | None) -> Taint:
        """Return what a request's model may have read. Its conversation must be open."""
        taint = self._by_key.get(TaintKey.for_principal(principal), CLEAN)
        if conversation is None:
            return taint
        stored = self._conversations.peek(_key(principal, conversation))
        if stored is None:
            raise LookupError("The conversation is not open.")
        if conversation.joined:  # Any of them may have written the answers to its task's questions.
            return stored.taint.merged_with(taint)
        return stored.taint if conversation.is_own_chat else stored.taint.merged_with(taint.outside)

    async def open(
        self,
        principal: Principal,
        conversation: Conversation,
        find_destinations: Callable[[Sequence[str]], Sequence[str]],
    ) -> CachedConversation:
        """Load a conversation, and store the destinations in what was typed. It is open while the result is kept."""
        key, cache = _key(principal, conversation), self._conversations
        try:
            await self._cache_sync.refresh(only_if_stale=True)
            cached = await cache.load(key)
            if conversation.typed:
                await self._store_typed(key, cached, conversation.typed, find_destinations)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=False) from None
        return cached

    def was_typed(self, principal: Principal, conversation: Conversation, destination: str) -> bool:
        key = _key(principal, conversation)
        stored = self._conversations.peek(key)
        return bool(stored and stored.typed and self._conversations.digest(key, destination) in stored.typed)

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        changed = await select_taints(connection, taints.c.version > since)
        self._by_key.update(changed)
        await self._conversations.load_changes(connection, since, changed)

    async def catch_up(self) -> None:
        """Load what other processes have changed. If that fails, the call is denied."""
        try:
            await self._cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=False) from None

    def is_stored(
        self, principal: Principal, conversation: Conversation | None, read_labels: ReadLabels | None
    ) -> bool:
        """Whether every process already knows that such text was read, as is usual."""
        if read_labels is None or not read_labels.labels:
            return True
        return not self._cache_sync.is_stale and self._is_replicated(principal, conversation, read_labels)

    async def taint(
        self,
        principal: Principal,
        conversation: Conversation | None,
        read_labels: ReadLabels | None,
        call_id: str,
        *,
        has_run: bool,
    ) -> None:
        """Store that such text is about to be read. If this raises, the text must not be delivered."""
        if read_labels is None or self.is_stored(principal, conversation, read_labels):
            return
        try:
            await self._cache_sync.refresh(only_if_stale=True)
            for key in _reader_keys(principal, conversation):
                await self._conversations.load(key)
            if not self._is_replicated(principal, conversation, read_labels):
                async with self._transaction() as connection:
                    taint_key = TaintKey.for_principal(principal)
                    await add_taint(connection, taint_key, read_labels, call_id, is_outside=conversation is None)
                    for key in _reader_keys(principal, conversation):
                        await add_conversation_taint(connection, key, read_labels, call_id)
                await self._cache_sync.refresh(only_if_stale=True)
        except DatabaseError as error:
            raise storage_failure(error, may_have_run=has_run) from None

    def taint_for_call(self, call: Call, *, has_run: bool) -> Awaitable[None]:
        return self.taint(call.caller.principal, call.conversation, call.read_labels, call.id, has_run=has_run)

    async def taint_or_rpc_error(
        self, principal: Principal, conversation: Conversation | None, read_labels: ReadLabels | None
    ) -> None:
        """Do as `taint` does, for a request such as a list, whose result cannot carry a denial."""
        with as_rpc_error():
            await self.taint(principal, conversation, read_labels, "", has_run=True)

    def _is_replicated(self, principal: Principal, conversation: Conversation | None, read_labels: ReadLabels) -> bool:
        """Whether the taint is stored and every replica has acknowledged it. Being loaded here is not enough."""
        taint, acked = self.get(principal, None), self._database.change_signal.acked_version
        if conversation is None:
            return taint.outside.covers(read_labels) and taint.version <= acked
        readers = map(self._conversations.peek, _reader_keys(principal, conversation))
        all_taints = taint, *(stored.taint if stored else CLEAN for stored in readers)
        return all(one.covers(read_labels) and one.version <= acked for one in all_taints)

    async def _store_typed(
        self,
        key: ConversationKey,
        cached: CachedConversation,
        texts: Sequence[str],
        find_destinations: Callable[[Sequence[str]], Sequence[str]],
    ) -> None:
        assert cached.stored
        digest_of_texts = self._conversations.digest(key, texts)
        if cached.last_typed == (digest_of_texts, cached.stored.typed):  # Hosts repeat them with every request.
            return
        is_long = sum(map(len, texts)) > _MAX_INLINE_TYPED
        found = await asyncio.to_thread(find_destinations, texts) if is_long else find_destinations(texts)
        digests = [self._conversations.digest(key, destination) for destination in found[-MAX_TYPED:]]
        if not set(cached.stored.typed.split()).issuperset(digests):
            async with self._transaction() as connection:
                await add_typed(connection, key, digests)
            await self._cache_sync.refresh(only_if_stale=True)
        cached.last_typed = digest_of_texts, cached.stored.typed

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[AsyncConnection]:
        try:
            async with self._write_lock:
                if error := self._database.change_signal.error:
                    raise DatabaseUnavailable(error)
                async with self._database.write() as connection:
                    yield connection
        finally:
            # Outside the lock, so that calls which wait for a silent replica wait together.
            await self._database.change_signal.notify()


def storage_failure(error: DatabaseError, *, may_have_run: bool) -> CallDenied:
    """Build the denial of a call whose taint or approval could not be read or written."""
    if not isinstance(error, DatabaseUnavailable):
        log.error("The guard cannot use the database. %s", error)
    what = "result was withheld" if may_have_run else "call was not made"
    advice = f"The {what}, because the gateway cannot check it. Tell the user."
    return CallDenied(Deny(Reason.GUARD_FAILED, advice, may_have_run))


@contextmanager
def as_rpc_error() -> Iterator[None]:
    """Turn a denial into a protocol error."""
    try:
        yield
    except CallDenied as denied:
        raise RpcError(INTERNAL_ERROR, denied.verdict.advice) from None


def _key(principal: Principal, conversation: Conversation) -> ConversationKey:
    return ConversationKey(TaintKey.for_principal(principal), conversation.id)


def _reader_keys(principal: Principal, conversation: Conversation | None) -> list[ConversationKey]:
    readers = [conversation, *conversation.joined.values()] if conversation else []
    return [_key(principal, reader) for reader in readers]
