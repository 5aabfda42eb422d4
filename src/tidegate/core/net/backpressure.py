"""Backpressure on a peer that floods us with short lines, so that it cannot take the other servers' time."""

import asyncio

FLOOD_MIN_BYTES = 4096
"""A read smaller than this is never a flood."""

_MAX_LINES_PER_SECOND = 20_000
_UNTHROTTLED_LINES = 200


def pause_if_flooded(transport: asyncio.ReadTransport, chunk: bytes) -> None:
    """Pause reading in proportion to the number of lines in a chunk, if there are many."""
    lines = chunk.count(b"\n")
    if lines > _UNTHROTTLED_LINES:
        pause_reading(transport, min(lines / _MAX_LINES_PER_SECOND, 1.0))


def pause_reading(transport: asyncio.ReadTransport, seconds: float) -> None:
    """Stop reading from a transport for a while."""

    def resume() -> None:
        if not transport.is_closing():
            transport.resume_reading()

    if not transport.is_closing():
        transport.pause_reading()
        asyncio.get_running_loop().call_later(seconds, resume)
