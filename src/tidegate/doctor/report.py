"""What the checks have to say, in a form that is safe to show."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from tidegate.core.advice import Advice, Level
from tidegate.core.text import printable, redact, shorten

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
    def from_results(
        cls, results: Sequence[CheckResult], secrets: Collection[str]
    ) -> "DoctorReport":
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
            PassedCheck(printable(one.subject), safe(one.text))
            for one in results
            if isinstance(one, PassedCheck)
        ]
        return cls(sorted(findings, key=lambda one: get_args(Level).index(one.level)), passed)

    def count_level(self, level: Level) -> int:
        return sum(one.level == level for one in self.findings)
