"""Remembers which tainted conversations have lost their row, in a Bloom filter of a fixed size for each host.

The filter can take a new conversation for a forgotten one, and never the other way round. It is split into shards, so
that a look-up reads one small row. Each shard also has the labels that its conversations had read.
"""

import base64
import struct
import zlib
from collections.abc import Set
from hashlib import sha256

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core.labels import DataLabel
from tidegate.security.taint.store import TaintKey
from tidegate.store.tables import forgotten_conversations as table

# These three are part of the stored format.
SHARDS, SHARD_BITS, BITS_PER_ID = 4096, 32_768, 10


async def forgotten_labels(connection: AsyncConnection, host: TaintKey, conversation_id: str) -> list[str]:
    """Return what a conversation with no row may have read. That is nothing, unless the filter has its id."""
    shard, mask = place_of(conversation_id)
    row = (await connection.execute(select(table).where(*_where_shard(host, shard)))).first()
    return list(row.labels) if row and _unpack(row.bits) & mask == mask else []


async def forget(connection: AsyncConnection, host: TaintKey, conversation_id: str, labels: Set[DataLabel]) -> None:
    """Add a conversation to its host's filter."""
    shard, mask = place_of(conversation_id)
    where = _where_shard(host, shard)
    if row := (await connection.execute(select(table).where(*where))).first():
        values = {"bits": _pack(_unpack(row.bits) | mask), "labels": sorted({*row.labels, *labels})}
        await connection.execute(table.update().where(*where).values(values))
    else:
        values = {"bits": _pack(mask), "labels": sorted(labels)}
        await connection.execute(table.insert().values(shard=shard, **host._asdict(), **values))


def place_of(conversation_id: str) -> tuple[int, int]:
    """Return an id's shard, and its bits there. The hash has no key, since a new secret must not empty the filter."""
    shard, *positions = struct.unpack_from(f">{1 + BITS_PER_ID}H", sha256(conversation_id.encode()).digest())
    return shard % SHARDS, sum(1 << bit for bit in {position % SHARD_BITS for position in positions})


def _where_shard(host: TaintKey, shard: int) -> tuple[ColumnElement[bool], ...]:
    return *host.selects(table), table.c.shard == shard


def _pack(bits: int) -> str:
    return base64.b64encode(zlib.compress(bits.to_bytes(SHARD_BITS // 8))).decode()


def _unpack(text: str) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(text)))
