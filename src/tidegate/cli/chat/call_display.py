"""Prints the start, the progress and the outcome of each tool call."""

import time

from tidegate.api.handlers import Progress
from tidegate.api.results import Result
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core.text import printable, shorten
from tidegate.core.wire.codec import Object, encode

_PROGRESS_INTERVAL = 1.0


class CallDisplay:
    """The handlers that print status lines. Progress is shown at most once a second for each tool."""

    def __init__(self, terminal: ChatTerminal) -> None:
        self._terminal = terminal
        self._next_progress_at: dict[str, float] = {}

    def on_call(self, name: str, arguments: Object) -> None:
        self._next_progress_at.pop(name, None)
        self._terminal.print_status(f"-> {_one_line(name, 100)} {_one_line(encode(arguments).decode(), 200)}")

    def on_progress(self, progress: Progress) -> None:
        if (now := time.monotonic()) >= self._next_progress_at.get(progress.name, 0):
            self._next_progress_at[progress.name] = now + _PROGRESS_INTERVAL
            done = f"{progress.progress:g}" + (f"/{progress.total:g}" if progress.total else "")
            self._terminal.print_status(
                f"   {_one_line(progress.name, 100)} {done} {_one_line(progress.message or '', 100)}"
            )

    def on_result(self, result: Result) -> None:
        outcome = "held" if result.is_held else "failed" if result.is_error else "ok"
        duration = f"{result.seconds:.1f} s" if result.seconds >= 1 else f"{result.seconds * 1000:.0f} ms"
        reason = f": {_one_line(result.text, 600 if result.verdict else 200)}" if result.is_error else ""
        self._terminal.print_status(f"<- {_one_line(result.name, 100)} {outcome} in {duration}{reason}")


def _one_line(text: str, limit: int) -> str:
    return printable(shorten(text.replace("\n", " "), limit))
