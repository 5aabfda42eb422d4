"""Definitions that wait for a person, and a lock that no longer fits."""

from collections.abc import Iterator

from tidegate.config.model import Mode
from tidegate.core.advice import Advice
from tidegate.doctor.report import Fine, Outcome
from tidegate.doctor.survey import Survey
from tidegate.doctor.wording import named

_STATES = {
    "changed": "Changed since they were pinned",
    "new": "New, and not accepted yet",
    "flagged": "Flagged by the scan",
}


def check_pins(survey: Survey) -> Iterator[Outcome]:
    found = [one for name in survey.config.servers for one in _waiting(survey, name)]
    found += _not_in_the_lock(survey)
    yield from found
    if survey.ready and not found:
        yield Fine("pins", "No definition waits for review.")


def _waiting(survey: Survey, name: str) -> Iterator[Advice]:
    fix = f"Read them with {survey.command('pins', 'show', name)}, and accept what is right."
    if survey.config.servers[name].locked is not None:
        fix += f" Then run {survey.command('lock')}."
    for state, heading in _STATES.items():
        names = {one.name for one in survey.reviews if (one.server, one.state) == (name, state)}
        if names:
            is_held = state != "flagged" and survey.config.guard.mode is not Mode.OBSERVE
            problem = f"{heading}: {named(sorted(names))}." + " They cannot be called." * is_held
            yield Advice("warning", f"pin_{state}", name, problem, fix)


def _not_in_the_lock(survey: Survey) -> Iterator[Advice]:
    """Accepted here, and so in no review, while the lock still has the old ones."""
    in_review = {one.server for one in survey.reviews}
    for name, seen in survey.ready.items():
        names = [*seen.health.changed, *seen.health.awaiting_review]
        if names and name not in in_review and survey.config.servers[name].locked is not None:
            problem = f"The lock does not have these as they are now: {named(names)}."
            fix = f"Run {survey.command('lock')}."
            yield Advice("warning", "lock_outdated", name, problem, fix)
