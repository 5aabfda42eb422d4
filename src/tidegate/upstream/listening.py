"""Hearing of changes from a modern server, which says nothing unless it is asked to."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from tidegate.upstream.connection import Connection
from tidegate.upstream.errors import UpstreamError
from tidegate.wire.jsonrpc import METHOD_NOT_FOUND, RpcError

_FIRST_RETRY, _LONGEST_RETRY = 0.2, 30.0


async def listen_for_changes(connection: Connection, on_gap: Callable[[], None]) -> None:
    wanted = {
        f"{offer}ListChanged": True
        for offer in ("tools", "prompts", "resources")
        if connection.offers.get(offer, {}).get("listChanged")
    }
    retry = _FIRST_RETRY
    while wanted:
        began = time.monotonic()
        try:
            with suppress(UpstreamError):
                await connection.request("subscriptions/listen", {"notifications": wanted}, None)
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND:
                return
        has_lasted = time.monotonic() > began + _LONGEST_RETRY
        retry = _FIRST_RETRY if has_lasted else min(retry * 2, _LONGEST_RETRY)
        await asyncio.sleep(retry)
        on_gap()
