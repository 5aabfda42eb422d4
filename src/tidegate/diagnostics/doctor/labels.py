"""Reports where the tools' labels came from, and which of them a person should review."""

from collections.abc import Iterator

from tidegate.config.guard import GuardMode
from tidegate.core.advice import Advice
from tidegate.core.labels import Effect
from tidegate.core.text import pluralize
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck
from tidegate.upstream.health import LabelSummary

_SUBJECT = "labels"


def check_labels(diag: Diagnostics) -> Iterator[CheckResult]:
    summary = LabelSummary.from_health(probed.health for probed in diag.ready_servers.values())
    if not summary.sources:
        return
    yield PassedCheck(_SUBJECT, summary.describe_counts())
    correct = diag.command("labels", "set", "SERVER__TOOL", "--effect", "EFFECT")
    fix = f"Read them with {diag.command('labels')}. Confirm or correct each with {correct}."
    if summary.doubtful:
        yield Advice("note", "doubtful_labels", _SUBJECT, summary.describe_doubtful(), fix)
    overruled = summary.inferred.total() - summary.inferred[Effect.CHANGE]
    if overruled and diag.config.guard.mode is GuardMode.STRICT:
        rule = "In strict mode, an inferred label counts as `change` until a person confirms it."
        problem = f"{rule} That holds back {pluralize(overruled, 'tool')}."
        yield Advice("note", "unlabelled_tools", _SUBJECT, problem, fix)
