"""A child process, with one message a line on its stdin and stdout."""

import asyncio
import fcntl
import re
import signal
import subprocess
import termios
from collections.abc import Callable, Mapping
from typing import IO, cast

from tidegate.config.model import Command
from tidegate.core.background import Background
from tidegate.core.waiting import wait_until_set
from tidegate.upstream.errors import Disconnected, FailureCode, Stale, Unavailable, too_large
from tidegate.upstream.floods import BURST, pause, pause_if_flooded
from tidegate.upstream.process.launcher import Launcher, exited
from tidegate.upstream.process.output import OutputTail
from tidegate.upstream.transports.base import Duplex, Receiver, answered_id, deliver
from tidegate.wire.codec import Object, encode
from tidegate.wire.lines import LineSplitter, Overlong

_CHECK_ALIVE_EVERY = 1.0
_NOISE_PAUSE = 0.01
_ANSWER_BEGINS = re.compile(rb'\{\s*"(jsonrpc|id|result|error)"')


class StdioTransport(Duplex):
    _stdin: asyncio.WriteTransport

    def __init__(
        self, launcher: Launcher, output: OutputTail, limit: int, receiver: Receiver
    ) -> None:
        self._launcher = launcher
        self._output = output
        self._limit = limit
        self._receiver = receiver
        self._lines = LineSplitter(limit, self._take_overlong)
        self._stdout_closed = asyncio.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipes: list[asyncio.BaseTransport] = []
        self._background = Background()

    async def open(self, command: Command) -> None:
        process = self._process = await self._launcher.start(command)
        loop = asyncio.get_running_loop()
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        self._pipes.append(self._stdin)
        await self._read(process.stderr, _Pipe(self._take_stderr, lambda: None))
        await self._read(process.stdout, _Pipe(self._take_stdout, self._stdout_closed.set))
        self._background.spawn(self._report_exit(process))

    async def send(self, message: Object, headers: Mapping[str, str] | None = None) -> None:
        if self._stdin.is_closing() or self._stdout_closed.is_set():
            raise Stale("has exited", FailureCode.SERVER_EXITS)
        if self._stdin.get_write_buffer_size() > 2 * self._limit:
            raise Unavailable("is not reading its input")
        self._stdin.write(encode(message) + b"\n")

    def has_unread_input(self) -> bool:
        if self._stdin.is_closing():
            return False
        return any(fcntl.ioctl(self._stdin.get_extra_info("pipe"), termios.FIONREAD, bytes(4)))

    async def close(self) -> None:
        await self._background.cancel()
        try:
            if self._pipes:
                self._stdin.close()
            if self._process:
                await self._launcher.stop(self._process)
        finally:
            for pipe in self._pipes:
                pipe.close()

    async def _read(self, pipe: IO[bytes] | None, protocol: "_Pipe") -> None:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
        self._pipes.append(transport)

    def _take_stderr(self, pipe: asyncio.ReadTransport, chunk: bytes) -> None:
        self._output.write(chunk)
        pause(pipe, _NOISE_PAUSE)

    def _take_stdout(self, pipe: asyncio.ReadTransport, chunk: bytes) -> None:
        if len(chunk) > BURST:
            pause_if_flooded(pipe, chunk)
        for line in self._lines.feed(chunk):
            if isinstance(line, Overlong):
                if (request_id := answered_id(line.start)) is not None:
                    self._receiver.fail(request_id, too_large(self._limit))
            elif not self._is_message(line) and line.strip():
                self._output.write_stray(line)

    def _take_overlong(self, ends: bytes) -> None:
        request_id = answered_id(ends)
        # An answer that names nobody could be anybody's, and none of them must be left waiting.
        if request_id is not None or (ends.startswith(b"{") and b'"result"' in ends):
            self._receiver.fail(request_id, too_large(self._limit))

    def _is_message(self, line: bytes) -> bool:
        if line.lstrip()[:1] in (b"{", b"[") and deliver(line, self._receiver):
            return True
        # What is printed with no newline of its own runs into the next answer.
        start = _ANSWER_BEGINS.search(line, 1, BURST)
        answer = line[start.start() :] if start and line[:1] != b"{" else b""
        if answered_id(answer) is None or not deliver(answer, self._receiver):
            return False
        self._output.write_stray(line.removesuffix(answer))
        return True

    async def _report_exit(self, process: subprocess.Popen[bytes]) -> None:
        # A child of the server can hold the pipe open after the server has died.
        while process.poll() is None and not self._stdout_closed.is_set():
            await wait_until_set(self._stdout_closed, _CHECK_ALIVE_EVERY)
        status = await exited(process, within=0.5)
        await asyncio.sleep(2 * _NOISE_PAUSE)  # Its last words may still be in the pipes.
        self._take_stdout(cast(asyncio.ReadTransport, self._pipes[-1]), b"\n")
        self._receiver.end(Disconnected(_describe(status), FailureCode.SERVER_EXITS))


def _describe(status: int | None) -> str:
    if status is None:
        return "closed its output"
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class _Pipe(asyncio.Protocol):
    def __init__(
        self, on_data: Callable[[asyncio.ReadTransport, bytes], None], on_end: Callable[[], None]
    ) -> None:
        self._on_data = on_data
        self._on_end = on_end

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        self._on_data(self._transport, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()
