"""What passes between the inspector and a server: shown if that is wanted, and judged."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

from tidegate.core.advice import Advice
from tidegate.core.text import redact, shorten
from tidegate.lint.codes import SERVER_SUBJECT, LintCode, LintIssue
from tidegate.lint.messages import check_envelope
from tidegate.scan.values import map_strings
from tidegate.upstream.process.output import OutputTail
from tidegate.wire.codec import Object, encode
from tidegate.wire.lines import LineSplitter

WireChannel = Literal["sent", "received", "failed", "stdout", "stderr"]
EchoCallback = Callable[[WireChannel, str], None]

_MAX_STRAY_LINES = 3
_MAX_LOG_LINE_BYTES = 100_000


class WireLog(OutputTail):
    def __init__(self, secrets: Collection[str], echo: EchoCallback | None) -> None:
        super().__init__(secrets)
        self._echo = echo
        self._log_lines = LineSplitter(_MAX_LOG_LINE_BYTES)
        self._stray_keys: set[str] = set()
        self._advice: dict[Advice, None] = {}

    @property
    def advice(self) -> list[Advice]:
        return list(self._advice)

    def report(self, issues: Iterable[LintIssue], subject: str = SERVER_SUBJECT) -> None:
        for code, problem in issues:
            self._advice[code.to_advice(subject, self.redact(problem))] = None

    def redact(self, value: Any) -> Any:
        return map_strings(value, lambda text, _: redact(text, self._secrets))

    def on_sent(self, message: Object) -> None:
        self._echo_message("sent", message)

    def on_received(self, message: Object) -> None:
        self._echo_message("received", message)
        self.report(check_envelope(message))

    def on_failure(self, error: Exception) -> None:
        if self._echo:
            self._echo("failed", self.redact(f"the server {error}"))

    def write(self, chunk: bytes) -> None:
        super().write(chunk)
        if self._echo:
            for line in self._log_lines.feed(chunk):
                if isinstance(line, bytes):
                    self._echo("stderr", self._decode_line(line))

    def write_stdout_noise(self, line: bytes) -> None:
        text = self._decode_line(line)
        if self._echo:
            self._echo("stdout", text)
        # Each start may print its banner again, with another time or pid.
        key = "".join(filter(str.isalpha, text[:200]))
        if len(self._stray_keys) < _MAX_STRAY_LINES and key not in self._stray_keys:
            self._stray_keys.add(key)
            problem = f'printed to stdout what is not JSON-RPC: "{shorten(text, 120)}"'
            self.report([LintIssue(LintCode.STRAY_STDOUT, problem)])

    def _echo_message(self, channel: WireChannel, message: Object) -> None:
        if self._echo:
            self._echo(channel, self._decode_line(encode(self.redact(message))))

    def _decode_line(self, line: bytes) -> str:
        return redact(line.decode(errors="replace").rstrip(), self._secrets)
