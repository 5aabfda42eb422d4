"""The pieces that findings are written with.

What the checks have to say, in a form that is safe to show.
"""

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


class PassedCheck(NamedTuple):
    subject: str
    text: str


CheckResult = Advice | PassedCheck


class DoctorReport(NamedTuple):
    findings: list[Advice]
    """The gravest first."""
    fine: list[PassedCheck]

    @classmethod
    def from_results(cls, results: Sequence[CheckResult], secrets: Collection[str]) -> "DoctorReport":
        """A server may repeat a secret anywhere, even in a tool's name."""

        def safe(text: str) -> str:
            lines = redact(text, secrets).split("\n")
            return "\n".join(printable(shorten(line, _MAX_LINE_CHARS)) for line in lines)

        findings = [
            Advice(one.level, one.code, printable(one.subject), safe(one.problem), safe(one.fix))
            for one in results
            if isinstance(one, Advice)
        ]
        passed = [
            PassedCheck(printable(one.subject), safe(one.text)) for one in results if isinstance(one, PassedCheck)
        ]
        return cls(sorted(findings, key=lambda one: get_args(Level).index(one.level)), passed)

    def count_level(self, level: Level) -> int:
        return sum(one.level == level for one in self.findings)


MAX_NAMES = 20

_NEXT_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z`])")


def advice_from_message(level: Level, code: str, subject: str, message: str, default_fix: str) -> Advice:
    """The gateway's own messages give the cause, and then the remedy if they know one."""
    problem, *remedy = _NEXT_SENTENCE.split(message.removesuffix(".") + ".", maxsplit=1)
    return Advice(level, code, subject, problem, remedy[0] if remedy else default_fix)


def join_names(names: Collection[str]) -> str:
    return join_limited(names, MAX_NAMES, printable)


def as_yaml(settings: Object) -> str:
    """Set off on lines of its own, to follow a colon."""
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.width = 1000
    writer.dump(settings, text)
    return "\n" + indent(text.getvalue().rstrip(), "  ")


def server_yaml(name: str, **settings: object) -> str:
    return as_yaml({"servers": {name: settings}})
