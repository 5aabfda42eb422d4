"""Runs one inspection, prints its result and chooses the exit status."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tidegate.cli.commands.inspect import report
from tidegate.cli.terminal import show_content, show_escaped, show_json
from tidegate.config import ServerConfig
from tidegate.core.advice import Advice
from tidegate.core.errors import UserError
from tidegate.core.text import printable, shorten
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import MISSING_CAPABILITY
from tidegate.diagnostics.inspector.invoke import invoke
from tidegate.diagnostics.inspector.server_report import inspect_server
from tidegate.diagnostics.inspector.target import InspectedServer
from tidegate.diagnostics.inspector.wire_log import WireChannel
from tidegate.diagnostics.lint import LintCode
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.logs import eprint

EXIT_OK, EXIT_FAILED, EXIT_UNREACHABLE = 0, 1, 2

_ARROWS = {"sent": "->", "received": "<-"}


@dataclass
class Inspection:
    """One run of `tidegate inspect`. Each of its public methods returns the exit status."""

    server: ServerConfig
    revision: str | None
    ignored: Collection[str]
    is_strict: bool
    is_raw: bool
    as_json: bool

    def __post_init__(self) -> None:
        known = [code.name.lower() for code in LintCode]
        if unknown := [code for code in self.ignored if code not in known]:
            raise UserError(f"There is no code `{unknown[0]}`. Use one of {', '.join(known)}.")
        self._target = InspectedServer(self.server, _print_wire_message if self.is_raw else None)

    def report_server(self) -> int:
        """List and lint everything that the server offers."""
        found = signals.run_async(inspect_server(self._target, self.revision))
        advice = self._collect_advice([*found.failures, *found.lint()])
        if self.as_json:
            show_json(report.as_json(found, advice))
        elif found.revision:
            findings = ["", *report.advice_lines(advice)] if advice else []
            lines = [*report.server_lines(found), *findings, "", report.summary_line(advice)]
            show_escaped("\n".join(lines))
        if not found.revision:
            _print_advice(advice)
        _print_stderr_tail(found.stderr_tail)
        return self._exit_code(advice) if found.revision else EXIT_UNREACHABLE

    def run_request(self, method: str, params: Object) -> int:
        """Send one request, and print its result along with any findings."""
        outcome = signals.run_async(invoke(self._target, self.revision, method, params))
        if outcome.error:
            code, message = outcome.error["code"], shorten(outcome.error["message"], 2_000)
            eprint(f"error: the request was refused ({code}): {printable(message)}")
            if code == MISSING_CAPABILITY:
                eprint("The inspector answers no questions. Try it with --playground.")
        advice = self._collect_advice(outcome.failures)
        if self.as_json and outcome.result is None:
            show_json({"error": outcome.error, "findings": [finding._asdict() for finding in advice]})
        elif self.as_json:
            show_json(outcome.result)
        elif outcome.normalised:
            _show_result(method, outcome.normalised)
        has_failed = outcome.normalised is None or outcome.normalised.get("isError")
        if has_failed and outcome.suggested_tool:
            eprint(f"It lists no such tool. Did you mean `{printable(outcome.suggested_tool)}`?")
        _print_advice(advice)
        if outcome.failures:
            _print_stderr_tail(self._target.wire_log.lines())
        if not outcome.is_connected:
            return EXIT_UNREACHABLE
        return EXIT_FAILED if has_failed else self._exit_code(advice)

    def _collect_advice(self, found: Sequence[Advice]) -> list[Advice]:
        advice = dict.fromkeys([*self._target.wire_log.advice, *found])
        kept = [finding for finding in advice if finding.code not in self.ignored]
        return sorted(kept, key=lambda finding: report.LEVELS.index(finding.level))

    def _exit_code(self, advice: Sequence[Advice]) -> int:
        failing = ("error", "warning") if self.is_strict else ("error",)
        return EXIT_FAILED if any(finding.level in failing for finding in advice) else EXIT_OK


def _print_wire_message(channel: WireChannel, text: str) -> None:
    eprint(f"{_ARROWS.get(channel, channel + ':')} {printable(text)}")


def _print_advice(advice: Sequence[Advice]) -> None:
    for line in report.advice_lines(advice):
        eprint(line)


def _print_stderr_tail(lines: Sequence[str]) -> None:
    if lines:
        eprint("\n  | ".join(["The server's stderr ended with:", *lines]))


def _show_result(method: str, result: Object) -> None:
    if method == "tools/call":
        show_content(result, show_escaped)
    elif method == "prompts/get":
        for message in result["messages"]:
            show_escaped(f"[{message['role']}]")
            show_content({"content": [message["content"]]}, show_escaped)
    else:
        for contents in result["contents"]:
            if "text" in contents:
                show_escaped(contents["text"])
            else:
                show_json(contents)
