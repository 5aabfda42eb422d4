"""The queries that read and write administrators' blocks."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.store.sync import next_version
from tidegate.store.tables import blocks


class Block(NamedTuple):
    target: str
    reason: str | None
    created_at: datetime


async def select_blocks(connection: AsyncConnection) -> list[Block]:
    rows = await connection.execute(select(blocks).order_by(blocks.c.created_at))
    return [Block(row.target, row.reason, row.created_at) for row in rows]


async def put_block(connection: AsyncConnection, target: str, reason: str | None) -> None:
    await delete_block(connection, target)
    now = clock.now()
    await connection.execute(blocks.insert().values(target=target, reason=reason, created_at=now))


async def delete_block(connection: AsyncConnection, target: str) -> bool:
    """Remove a block, and return whether there was one."""
    await next_version(connection)
    return (await connection.execute(blocks.delete().where(blocks.c.target == target))).rowcount > 0
