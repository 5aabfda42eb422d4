"""Waiting for something that may never happen."""

import asyncio
from contextlib import suppress


async def wait_until_set(event: asyncio.Event, timeout: float) -> bool:
    """Says whether it is set by then."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
    return event.is_set()
