"""Reports definitions that are waiting for review, and a lock that is out of date."""

from collections.abc import Iterator

from tidegate.config.guard import GuardMode
from tidegate.core.advice import Advice
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, join_names

_STATE_HEADINGS = {
    "changed": "Changed since they were pinned",
    "new": "New, and not accepted yet",
    "flagged": "Flagged by the scan",
}


def check_pins(diag: Diagnostics) -> Iterator[CheckResult]:
    found = [advice for name in diag.config.servers for advice in _check_pending_reviews(diag, name)]
    found += _check_lock_outdated(diag)
    yield from found
    if diag.ready_servers and not found:
        yield PassedCheck("pins", "No definition waits for review.")


def _check_pending_reviews(diag: Diagnostics, name: str) -> Iterator[Advice]:
    fix = f"Read them with {diag.command('pins', 'show', name)}, and accept what is right."
    if diag.config.servers[name].locked is not None:
        fix += f" Then run {diag.command('lock')}."
    for state, heading in _STATE_HEADINGS.items():
        names = {review.name for review in diag.reviews if (review.server, review.state) == (name, state)}
        if names:
            is_held = state != "flagged" and diag.config.guard.mode is not GuardMode.OBSERVE
            problem = f"{heading}: {join_names(sorted(names))}." + " They cannot be called." * is_held
            yield Advice("warning", f"pin_{state}", name, problem, fix)


def _check_lock_outdated(diag: Diagnostics) -> Iterator[Advice]:
    """Find definitions that differ from the lock, but have no review because this data folder has accepted them."""
    in_review = {review.server for review in diag.reviews}
    for name, probed in diag.ready_servers.items():
        names = [*probed.health.changed, *probed.health.awaiting_review]
        if names and name not in in_review and diag.config.servers[name].locked is not None:
            problem = f"The lock does not have these as they are now: {join_names(names)}."
            yield Advice("warning", "lock_outdated", name, problem, f"Run {diag.command('lock')}.")
