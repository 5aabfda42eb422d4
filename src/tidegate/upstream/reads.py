"""Resources that one instance gave, kept for as long as it said that they hold."""

import time
from collections.abc import Hashable
from typing import Any, NamedTuple

from tidegate.core.call import Caller
from tidegate.upstream.subscriptions import is_within
from tidegate.wire.codec import Object, decode, encode
from tidegate.wire.jsonrpc import MAX_REPLY_DEPTH

MAX_BYTES = 8_000_000
MAX_ENTRIES = 2_000
LONGEST_LIFE_MS = 300_000

_Key = tuple[str, bytes, Hashable]


class _Entry(NamedTuple):
    body: bytes
    """Encoded, since whoever gets a result changes it."""
    fresh_until: float


class Reads:
    def __init__(self) -> None:
        self.changes = 0
        """A read that a change overtook is not kept."""
        self._entries: dict[_Key, _Entry] = {}
        self._size = 0

    def find(self, caller: Caller, uri: str) -> Object | None:
        for audience in (caller.principal, None):
            entry = self._entries.get((uri, caller.traits.capabilities, audience))
            if entry and (left := int((entry.fresh_until - time.monotonic()) * 1000)) > 0:
                result: Object = decode(entry.body, MAX_REPLY_DEPTH)
                return result | {"ttlMs": left}
        return None

    def keep(self, caller: Caller, uri: str, result: Any, changes: int) -> None:
        ttl = result.get("ttlMs") if type(result) is dict else None
        if type(ttl) is not int or ttl <= 0 or result.get("resultType") != "complete":
            return
        if changes != self.changes or len(body := encode(result)) > MAX_BYTES // 4:
            return
        audience = None if result.get("cacheScope") == "public" else caller.principal
        key = uri, caller.traits.capabilities, audience
        self._drop(key)
        self._entries[key] = _Entry(body, time.monotonic() + min(ttl, LONGEST_LIFE_MS) / 1000)
        self._size += len(body)
        while self._size > MAX_BYTES or len(self._entries) > MAX_ENTRIES:
            self._drop(next(iter(self._entries)))

    def forget(self, uri: object = None) -> None:
        """Everything, unless a URI is given."""
        self.changes += 1
        for key in list(self._entries):
            if type(uri) is not str or is_within(uri, key[0]) or is_within(key[0], uri):
                self._drop(key)

    def _drop(self, key: _Key) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= len(entry.body)
