"""Starting child processes a few at a time, and seeing to it that each one ends."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tidegate.config.model import Command, SandboxConfig
from tidegate.core.tasks import TaskSet
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process import watchdog
from tidegate.upstream.process.environment import environment_for, find_program
from tidegate.upstream.process.packages.install import ensure_installed
from tidegate.upstream.process.sandbox.bubblewrap import Bubblewrap
from tidegate.upstream.process.sandbox.masked_paths import MaskedPathWatcher
from tidegate.upstream.process.sandbox.plan import plan_for
from tidegate.upstream.process.watchdog import signal_group

_MAX_CONCURRENT_STARTS = max(4, os.cpu_count() or 0)
_MAX_SLOT_SECONDS = 2.0
_GRACE_SECONDS = 1.0


class Launcher:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._start_slots = asyncio.Semaphore(_MAX_CONCURRENT_STARTS)
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._groups: set[int] = set()
        self._bubblewrap: Bubblewrap | None = None
        self._background = TaskSet()

    @asynccontextmanager
    async def start_slot(self) -> AsyncIterator[None]:
        """Wait for a turn to start. A server that is slow to come up does not keep it."""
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

    async def start(self, command: Command) -> subprocess.Popen[bytes]:
        if command.start_error:
            raise Unavailable(f"cannot start: {command.start_error}")
        if command.cwd and not command.cwd.is_dir():
            raise Unavailable("cannot start: its cwd is not a folder", FailureCode.CWD_MISSING)
        if command.sandbox:
            return await self._start_sandboxed(command, command.sandbox)
        if command.package:
            command, _ = await ensure_installed(command, self._data_dir)
        environment = environment_for(command)
        find_program(command.program, environment)
        return self._spawn([command.program, *command.args], environment, command.cwd)

    async def stop(self, process: subprocess.Popen[bytes]) -> None:
        """End a process whose stdin was closed, and all that it started: kindly, then not."""
        try:
            await wait_for_exit(process, _GRACE_SECONDS)
            if signal_group(process.pid, signal.SIGTERM):
                await _wait_for_group_exit(process, _GRACE_SECONDS)
        finally:
            signal_group(process.pid, signal.SIGKILL)
            self._groups.discard(process.pid)
            self._notify_watchdog(b"-%d\n" % process.pid)
        await wait_for_exit(process, _GRACE_SECONDS)

    async def close(self) -> None:
        await self._background.cancel()
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()
            await wait_for_exit(self._watchdog, 2 * _GRACE_SECONDS)
            self._watchdog = None

    async def _start_sandboxed(self, command: Command, sandbox: SandboxConfig) -> subprocess.Popen[bytes]:
        bubblewrap = self._bubblewrap = self._bubblewrap or await asyncio.to_thread(Bubblewrap)
        command, package_dir = await ensure_installed(command, self._data_dir)
        plan = await asyncio.to_thread(plan_for, command, sandbox, self._data_dir, package_dir)
        mask_watcher = MaskedPathWatcher(plan.masked)
        with bubblewrap.command_line(plan) as (argv, descriptors):
            # The server's variables, LD_PRELOAD among them, must not act on bubblewrap itself.
            process = self._spawn(argv, {}, None, descriptors)
        if plan.masked:
            self._background.spawn(mask_watcher.kill_if_replaced(process))
        return process

    def _spawn(
        self, argv: list[str], env: dict[str, str], cwd: Path | None, pass_fds: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        """Start a command in a process group of its own, so that its children can be found."""
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            code = FailureCode.PROGRAM_MISSING if is_missing else FailureCode.PROGRAM_UNUSABLE
            raise Unavailable(f"cannot start `{argv[0]}`: {error.strerror}", code) from None
        self._groups.add(process.pid)
        self._notify_watchdog(b"+%d\n" % process.pid)
        return process

    def _notify_watchdog(self, message: bytes) -> None:
        if self._watchdog is None or self._watchdog.poll() is not None:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", watchdog.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                start_new_session=True,
            )
            message = b"".join(b"+%d\n" % group for group in self._groups)
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(message)


async def wait_for_exit(process: subprocess.Popen[bytes], timeout: float) -> int | None:
    for _ in range(round(timeout / 0.01)):
        if process.poll() is not None:
            break
        await asyncio.sleep(0.01)
    return process.returncode


async def _wait_for_group_exit(process: subprocess.Popen[bytes], timeout: float) -> None:
    for _ in range(round(timeout / 0.02)):
        process.poll()
        if not signal_group(process.pid, 0):
            return
        await asyncio.sleep(0.02)
