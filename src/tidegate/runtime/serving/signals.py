"""Runs a command's coroutine so that a stop signal ends it cleanly."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from tidegate.core.platform.descriptors import raise_open_file_limit
from tidegate.core.platform.signals import on_stop_signal, run_event_loop

T = TypeVar("T")


def run_async(coro: Coroutine[Any, Any, T], *, is_service: bool = False, ignore_second_signal: bool = False) -> T:
    """Run a coroutine to its end. A stop signal cancels it, and then the process exits.

    The exit status is 0 for a service, which is meant to end that way, and otherwise 128 plus the signal's number. A
    second signal cancels the clean-up too, unless `ignore_second_signal` is set.
    """
    received: list[int] = []

    async def run_until_signal() -> T:
        task = asyncio.create_task(coro)

        def stop(number: int) -> None:
            if not (received and ignore_second_signal):
                task.cancel()
            received.append(number)

        on_stop_signal(stop)
        return await task

    raise_open_file_limit()
    try:
        return run_event_loop(run_until_signal(), restore_handlers=not is_service)
    except asyncio.CancelledError:
        raise SystemExit(0 if is_service else 128 + received[0]) from None
