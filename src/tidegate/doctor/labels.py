"""Where the tools' labels came from, and which of them a person should look at."""

from collections.abc import Iterator

from tidegate.config.model import Mode
from tidegate.core.advice import Advice
from tidegate.core.labels import Effect
from tidegate.core.text import counted
from tidegate.doctor.report import Fine, Outcome
from tidegate.doctor.survey import Survey
from tidegate.upstream.health import LabelSummary

_SUBJECT = "labels"


def check_labels(survey: Survey) -> Iterator[Outcome]:
    summary = LabelSummary.of(seen.health for seen in survey.ready.values())
    if not summary.sources:
        return
    yield Fine(_SUBJECT, summary.counts())
    correct = survey.command("labels", "set", "SERVER__TOOL", "--effect", "EFFECT")
    fix = f"Read them with {survey.command('labels')}. Confirm or correct each with {correct}."
    if summary.doubtful:
        yield Advice("note", "doubtful_labels", _SUBJECT, summary.doubts(), fix)
    overruled = summary.inferred.total() - summary.inferred[Effect.CHANGE]
    if overruled and survey.config.guard.mode is Mode.STRICT:
        problem = (
            "In strict mode, an inferred label counts as `change` until a person confirms it. "
            f"That holds back {counted(overruled, 'tool')}."
        )
        yield Advice("note", "unlabelled_tools", _SUBJECT, problem, fix)
