"""What passes between the inspector and a server: shown if that is wanted, and judged."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

from tidegate.core.advice import Advice
from tidegate.core.text import redacted, shortened
from tidegate.lint.codes import SERVER, Code, Fault
from tidegate.lint.messages import envelope_faults
from tidegate.scan.values import with_texts_replaced
from tidegate.upstream.process.output import OutputTail
from tidegate.wire.codec import Object, encode
from tidegate.wire.lines import LineSplitter

Channel = Literal["sent", "received", "failed", "stdout", "stderr"]
Echo = Callable[[Channel, str], None]

_STRAYS_QUOTED = 3
_LONGEST_LOG_LINE = 100_000


class Witness(OutputTail):
    def __init__(self, secrets: Collection[str], echo: Echo | None) -> None:
        super().__init__(secrets)
        self._echo = echo
        self._log_lines = LineSplitter(_LONGEST_LOG_LINE)
        self._strays: set[str] = set()
        self._advice: dict[Advice, None] = {}

    @property
    def advice(self) -> list[Advice]:
        return list(self._advice)

    def note(self, faults: Iterable[Fault], subject: str = SERVER) -> None:
        for code, problem in faults:
            self._advice[code.about(subject, self.hidden(problem))] = None

    def hidden(self, value: Any) -> Any:
        return with_texts_replaced(value, lambda text, _: redacted(text, self._secrets))

    def take_sent(self, message: Object) -> None:
        self._show("sent", message)

    def take_received(self, message: Object) -> None:
        self._show("received", message)
        self.note(envelope_faults(message))

    def take_failure(self, error: Exception) -> None:
        if self._echo:
            self._echo("failed", self.hidden(f"the server {error}"))

    def write(self, chunk: bytes) -> None:
        super().write(chunk)
        if self._echo:
            for line in self._log_lines.feed(chunk):
                if isinstance(line, bytes):
                    self._echo("stderr", self._text_of(line))

    def write_stray(self, line: bytes) -> None:
        text = self._text_of(line)
        if self._echo:
            self._echo("stdout", text)
        # Each start may print its banner again, with another time or pid.
        likeness = "".join(filter(str.isalpha, text[:200]))
        if len(self._strays) < _STRAYS_QUOTED and likeness not in self._strays:
            self._strays.add(likeness)
            problem = f'printed to stdout what is not JSON-RPC: "{shortened(text, 120)}"'
            self.note([Fault(Code.STRAY_STDOUT, problem)])

    def _show(self, channel: Channel, message: Object) -> None:
        if self._echo:
            self._echo(channel, self._text_of(encode(self.hidden(message))))

    def _text_of(self, line: bytes) -> str:
        return redacted(line.decode(errors="replace").rstrip(), self._secrets)
