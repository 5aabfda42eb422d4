"""The doctor's report, and the helpers with which checks format their findings."""

import re
from collections.abc import Collection, Sequence
from io import StringIO
from textwrap import indent
from typing import NamedTuple, get_args

from ruamel.yaml import YAML

from tidegate.core.advice import Advice, Level
from tidegate.core.text import join_limited, printable, redact, shorten
from tidegate.core.wire.codec import Object

_MAX_LINE_CHARS = 3000
MAX_NAMES = 20
_NEXT_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z`])")


class PassedCheck(NamedTuple):
    """Something that was checked and found to be in order."""

    subject: str
    text: str


CheckResult = Advice | PassedCheck


class DoctorReport(NamedTuple):
    """The outcome of all checks. The field names are keys in the output of `--json`."""

    findings: list[Advice]
    """The problems, the most severe first."""
    fine: list[PassedCheck]

    @classmethod
    def from_results(cls, results: Sequence[CheckResult], secrets: Collection[str]) -> "DoctorReport":
        """Sort the results and make them safe to print. A server may echo a secret anywhere, even in a tool's name."""

        def safe(text: str) -> str:
            lines = redact(text, secrets).split("\n")
            return "\n".join(printable(shorten(line, _MAX_LINE_CHARS)) for line in lines)

        findings, passed = [], []
        for result in results:
            subject = printable(result.subject)
            if isinstance(result, Advice):
                findings.append(Advice(result.level, result.code, subject, safe(result.problem), safe(result.fix)))
            else:
                passed.append(PassedCheck(subject, safe(result.text)))
        return cls(sorted(findings, key=lambda advice: get_args(Level).index(advice.level)), passed)

    def count_level(self, level: Level) -> int:
        return sum(advice.level == level for advice in self.findings)


def advice_from_message(level: Level, code: str, subject: str, message: str, default_fix: str) -> Advice:
    """Make a finding from one of the gateway's own messages.

    By convention, the first sentence gives the cause and any others give the remedy. The split depends on punctuation
    alone, and a message of one sentence gets `default_fix`.
    """
    problem, *remedy = _NEXT_SENTENCE.split(message.removesuffix(".") + ".", maxsplit=1)
    return Advice(level, code, subject, problem, remedy[0] if remedy else default_fix)


def join_names(names: Collection[str]) -> str:
    return join_limited(names, MAX_NAMES, printable)


def as_yaml(settings: Object) -> str:
    """Format settings as an indented YAML block that starts on a new line, to follow a colon in a fix."""
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.width = 1000
    writer.dump(settings, text)
    return "\n" + indent(text.getvalue().rstrip(), "  ")


def server_yaml(name: str, **settings: object) -> str:
    """Format one server's settings with `as_yaml`."""
    return as_yaml({"servers": {name: settings}})
