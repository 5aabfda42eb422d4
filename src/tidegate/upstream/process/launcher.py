"""Starting child processes a few at a time, and seeing to it that each one ends."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tidegate.config.model import Command, Sandbox
from tidegate.core.background import Background
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process import watchdog
from tidegate.upstream.process.environment import environment_for, find_program
from tidegate.upstream.process.packages.installing import installed
from tidegate.upstream.process.sandbox.bubblewrap import Bubblewrap
from tidegate.upstream.process.sandbox.covers import Covers
from tidegate.upstream.process.sandbox.plan import plan_for
from tidegate.upstream.process.watchdog import signal_group

_STARTS_AT_ONCE = max(4, os.cpu_count() or 0)
_LONGEST_TURN = 2.0
_GRACE = 1.0


class Launcher:
    def __init__(self, data: Path) -> None:
        self._data = data
        self._turns = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._groups: set[int] = set()
        self._bubblewrap: Bubblewrap | None = None
        self._background = Background()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a turn to start. A server that is slow to come up does not keep it."""
        await self._turns.acquire()
        release = [self._turns.release]

        def release_once() -> None:
            if release:
                release.pop()()

        timer = asyncio.get_running_loop().call_later(_LONGEST_TURN, release_once)
        try:
            yield
        finally:
            timer.cancel()
            release_once()

    async def start(self, command: Command) -> subprocess.Popen[bytes]:
        if command.obstacle:
            raise Unavailable(f"cannot start: {command.obstacle}")
        if command.cwd and not command.cwd.is_dir():
            raise Unavailable("cannot start: its cwd is not a folder", FailureCode.CWD_MISSING)
        if command.sandbox:
            return await self._start_sandboxed(command, command.sandbox)
        if command.package:
            command, _ = await installed(command, self._data)
        environment = environment_for(command)
        find_program(command.program, environment)
        return self._spawn([command.program, *command.args], environment, command.cwd)

    async def stop(self, process: subprocess.Popen[bytes]) -> None:
        """End a process whose stdin was closed, and all that it started: kindly, then not."""
        try:
            await exited(process, _GRACE)
            if signal_group(process.pid, signal.SIGTERM):
                await _group_ended(process, _GRACE)
        finally:
            signal_group(process.pid, signal.SIGKILL)
            self._groups.discard(process.pid)
            self._tell_watchdog(b"-%d\n" % process.pid)
        await exited(process, _GRACE)

    async def close(self) -> None:
        await self._background.cancel()
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()
            await exited(self._watchdog, 2 * _GRACE)
            self._watchdog = None

    async def _start_sandboxed(self, command: Command, sandbox: Sandbox) -> subprocess.Popen[bytes]:
        bubblewrap = self._bubblewrap = self._bubblewrap or await asyncio.to_thread(Bubblewrap)
        command, package = await installed(command, self._data)
        plan = await asyncio.to_thread(plan_for, command, sandbox, self._data, package)
        covers = Covers(plan.covered)
        with bubblewrap.command_line(plan) as (argv, descriptors):
            # The server's variables, LD_PRELOAD among them, must not act on bubblewrap itself.
            process = self._spawn(argv, {}, None, descriptors)
        if plan.covered:
            self._background.spawn(covers.end_when_one_is_lost(process))
        return process

    def _spawn(
        self, argv: list[str], env: dict[str, str], cwd: Path | None, passed: Sequence[int] = ()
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
                pass_fds=passed,
                start_new_session=True,
            )
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            code = FailureCode.PROGRAM_MISSING if is_missing else FailureCode.PROGRAM_UNUSABLE
            raise Unavailable(f"cannot start `{argv[0]}`: {error.strerror}", code) from None
        self._groups.add(process.pid)
        self._tell_watchdog(b"+%d\n" % process.pid)
        return process

    def _tell_watchdog(self, news: bytes) -> None:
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
            news = b"".join(b"+%d\n" % group for group in self._groups)
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(news)


async def exited(process: subprocess.Popen[bytes], within: float) -> int | None:
    for _ in range(round(within / 0.01)):
        if process.poll() is not None:
            break
        await asyncio.sleep(0.01)
    return process.returncode


async def _group_ended(process: subprocess.Popen[bytes], within: float) -> None:
    for _ in range(round(within / 0.02)):
        process.poll()
        if not signal_group(process.pid, 0):
            return
        await asyncio.sleep(0.02)
