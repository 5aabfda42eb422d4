"""Running a command's coroutine so that a signal ends it tidily."""

import asyncio
import resource
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import typer
import uvloop

T = TypeVar("T")

_MAX_OPEN_FILES = 65_536
_SIGNALS = signal.SIGINT, signal.SIGTERM


def run_async(coro: Coroutine[Any, Any, T], *, is_service: bool = False, ignore_second_signal: bool = False) -> T:
    """A signal is how a service is meant to end. Any other command reports it in its status.

    A second one cuts the tidying short, unless it `is_patient`.
    """
    _raise_file_limit()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        return uvloop.run(_run_until_signal(coro, is_service, ignore_second_signal))
    finally:
        # uvloop leaves its own in place, which would swallow Ctrl-C at a later prompt.
        if not is_service:
            for number, handler in handlers.items():
                signal.signal(number, handler)


async def _run_until_signal(coro: Coroutine[Any, Any, T], is_service: bool, ignore_second_signal: bool) -> T:
    task = asyncio.create_task(coro)
    received: list[int] = []

    def stop(number: int) -> None:
        if not (received and ignore_second_signal):
            task.cancel()
        received.append(number)

    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    with suppress(asyncio.CancelledError):
        return await task
    raise typer.Exit(0 if is_service else 128 + received[0])


def _raise_file_limit() -> None:
    """Each stream and each pipe is an open file, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
