"""Running a command's coroutine so that a signal ends it tidily."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import typer

from tidegate.core.platform.descriptors import raise_open_file_limit
from tidegate.core.platform.signals import on_stop_signal, run_event_loop

T = TypeVar("T")


def run_async(coro: Coroutine[Any, Any, T], *, is_service: bool = False, ignore_second_signal: bool = False) -> T:
    """A signal is how a service is meant to end. Any other command reports it in its status.

    A second one cuts the tidying short, unless it `is_patient`.
    """
    raise_open_file_limit()
    return run_event_loop(_run_until_signal(coro, is_service, ignore_second_signal), restore_handlers=not is_service)


async def _run_until_signal(coro: Coroutine[Any, Any, T], is_service: bool, ignore_second_signal: bool) -> T:
    task = asyncio.create_task(coro)
    received: list[int] = []

    def stop(number: int) -> None:
        if not (received and ignore_second_signal):
            task.cancel()
        received.append(number)

    on_stop_signal(stop)
    with suppress(asyncio.CancelledError):
        return await task
    raise typer.Exit(0 if is_service else 128 + received[0])
