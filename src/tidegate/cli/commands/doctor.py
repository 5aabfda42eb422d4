"""`tidegate doctor`: runs the checks of `diagnostics/doctor/`, and prints their findings."""

from textwrap import indent
from typing import Annotated

from typer import Exit, Option

from tidegate.cli import options
from tidegate.cli.terminal import show, show_json
from tidegate.core.text import pluralize
from tidegate.diagnostics.doctor import run_checks
from tidegate.diagnostics.doctor.report import DoctorReport
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.logs import eprint

_MARGIN = " " * 9


def doctor(
    file: options.File = None,
    timeout: Annotated[int, Option(min=1, max=3600, metavar="SECONDS", help="The wait for a silent server.")] = 15,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    named = options.config_argument(file, config_file)
    eprint("Checking. Each server is started, and no tool is called.")
    report = signals.run_async(run_checks(named, data, timeout))
    if as_json:
        show_json({key: [entry._asdict() for entry in part] for key, part in report._asdict().items()})
    else:
        _show_report(report)
    raise Exit(1 if report.count_level("error") else 0)


def _show_report(report: DoctorReport) -> None:
    """Print the report with errors last, where the terminal stops scrolling."""
    for passed in report.fine:
        show(_format_entry("ok", f"{passed.subject}: {passed.text}"))
    for level in ("note", "warning", "error"):
        for finding in report.findings:
            if finding.level == level:
                about = "" if finding.problem.startswith(finding.subject) else f"{finding.subject}: "
                show("\n" + _format_entry(level, f"{about}{finding.problem}\nFix: {finding.fix}"))
    errors, warnings = report.count_level("error"), report.count_level("warning")
    show(f"\n{pluralize(errors, 'error')}, {pluralize(warnings, 'warning')}.")


def _format_entry(level: str, text: str) -> str:
    return level + indent(text, _MARGIN)[len(level) :]
