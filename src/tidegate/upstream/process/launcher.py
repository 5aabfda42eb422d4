"""Starts the processes of stdio servers, a few at a time, and stops them."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from tidegate.config.addresses import Command
from tidegate.config.sandbox import SandboxConfig
from tidegate.core.platform.processes import Process, ProcessGroups
from tidegate.core.tasks import TaskSet
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process.environment import environment_for, find_program
from tidegate.upstream.process.packages.install import ensure_installed
from tidegate.upstream.process.sandbox.bubblewrap import Bubblewrap
from tidegate.upstream.process.sandbox.masked_paths import MaskedPathWatcher
from tidegate.upstream.process.sandbox.plan import plan_for

_MAX_CONCURRENT_STARTS = max(4, os.cpu_count() or 0)
_MAX_SLOT_SECONDS = 2.0


class Launcher:
    """Starts and stops the processes of all of a gateway's stdio servers."""

    def __init__(self, data_dir: Path) -> None:
        self._processes = ProcessGroups()
        self._data_dir = data_dir
        self._start_slots = asyncio.Semaphore(_MAX_CONCURRENT_STARTS)
        self._bubblewrap: Bubblewrap | None = None
        self._background = TaskSet()

    @asynccontextmanager
    async def start_slot(self) -> AsyncIterator[None]:
        """Limit how many servers start at once. One that is slow to come up loses its slot, and goes on starting."""
        await self._start_slots.acquire()
        release = [self._start_slots.release]

        def release_once() -> None:
            if release:
                release.pop()()

        timer = asyncio.get_running_loop().call_later(_MAX_SLOT_SECONDS, release_once)
        try:
            yield
        finally:
            timer.cancel()
            release_once()

    async def start(self, command: Command) -> Process:
        """Start a server, first installing its package if it is locked or sandboxed. Raises `Unavailable`."""
        if command.start_error:
            raise Unavailable(f"cannot start: {command.start_error}")
        if command.cwd and not command.cwd.is_dir():
            # A window's user is on this machine. Another caller need not learn its paths.
            detail = "" if command.inherited is None else f", as {command.cwd} is gone"
            raise Unavailable(f"cannot start: its cwd is not a folder{detail}", FailureCode.CWD_MISSING)
        if command.sandbox:
            return await self._start_sandboxed(command, command.sandbox)
        if command.package:
            command, _ = await ensure_installed(command, self._data_dir)
        environment = environment_for(command)
        find_program(command.program, environment)
        return self._spawn([command.program, *command.args], environment, command.cwd, command.umask)

    async def stop(self, process: Process) -> None:
        """Stop a server whose stdin was closed, and all that it started."""
        await self._processes.stop(process)

    async def close(self) -> None:
        await self._background.cancel()
        await self._processes.close()

    async def _start_sandboxed(self, command: Command, sandbox: SandboxConfig) -> Process:
        bubblewrap = self._bubblewrap = self._bubblewrap or await asyncio.to_thread(Bubblewrap)
        command, package_dir = await ensure_installed(command, self._data_dir)
        plan = await asyncio.to_thread(plan_for, command, sandbox, self._data_dir, package_dir)
        mask_watcher = MaskedPathWatcher(plan.masked)
        with bubblewrap.command_line(plan) as (argv, descriptors):
            # The server's variables, LD_PRELOAD among them, must not act on bubblewrap itself.
            process = self._spawn(argv, {}, None, command.umask, descriptors)
        if plan.masked:
            self._background.spawn(mask_watcher.kill_if_replaced(process))
        return process

    def _spawn(
        self, argv: list[str], env: dict[str, str], cwd: Path | None, umask: int, pass_fds: Sequence[int] = ()
    ) -> Process:
        try:
            return self._processes.start(argv, env, cwd, pass_fds, umask)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            code = FailureCode.PROGRAM_MISSING if is_missing else FailureCode.PROGRAM_UNUSABLE
            raise Unavailable(f"cannot start `{argv[0]}`: {error.strerror}", code) from None
