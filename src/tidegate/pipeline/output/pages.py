"""What was cut from results, kept for whoever made the call."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from tidegate.core.call import Exposure
from tidegate.core.principal import Principal
from tidegate.core.subject import Subject
from tidegate.pipeline.output.cutting import Place
from tidegate.pipeline.output.notes import Rest
from tidegate.wire.codec import Object

KEPT_SECONDS = 900
MAX_BYTES_FOR_ONE_USER = 64_000_000
MAX_BYTES = 256_000_000
MAX_FOR_ONE_USER = 1_000


class Kept(NamedTuple):
    principal: Principal
    subject: Subject
    blocks: Sequence[Object]
    size: int
    page_size: int
    exposure: Exposure | None
    starts: dict[Place, int]
    """Each place for which a cursor was given out, with the bytes that are left from there."""
    then: Rest | None
    """What follows the blocks, where they are the end of a page that was cut again."""


class Page(NamedTuple):
    subject: Subject
    exposure: Exposure | None
    result: Object


class Pages:
    def __init__(self, replica: str) -> None:
        self._replica = replica
        self._by_user: dict[str, dict[str, tuple[Kept, asyncio.TimerHandle]]] = {}
        self._sizes: dict[str, int] = {}

    def keep(self, kept: Kept) -> str:
        key, user = self._replica + secrets.token_hex(12), kept.principal.user
        timer = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._drop, user, key)
        owned = self._by_user.setdefault(user, {})
        owned[key] = kept, timer
        self._sizes[user] = self._sizes.get(user, 0) + kept.size
        # The newest two may be one result's text and structured content.
        while len(owned) > 2 and (
            self._sizes[user] > MAX_BYTES_FOR_ONE_USER or len(owned) > MAX_FOR_ONE_USER
        ):
            self._drop(user, next(iter(owned)))
        while sum(self._sizes.values()) > max(MAX_BYTES, kept.size):
            greediest = max(self._sizes, key=self._sizes.__getitem__)
            self._drop(greediest, next(iter(self._by_user[greediest])))
        return key

    def find(self, principal: Principal, key: str) -> Kept | None:
        found = self._by_user.get(principal.user, {}).get(key)
        return found[0] if found and found[0].principal == principal else None

    def _drop(self, user: str, key: str) -> None:
        kept, timer = self._by_user[user].pop(key)
        timer.cancel()
        self._sizes[user] -= kept.size
        if not self._by_user[user]:
            del self._by_user[user], self._sizes[user]
