"""Reports what keeps an approver from hearing of a held call, or from opening its link. It sends nothing."""

from collections.abc import Iterator

from tidegate.core.advice import Advice
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult


def check_notifications(diag: Diagnostics) -> Iterator[CheckResult]:
    for name in diag.failing_targets:
        fix = "Check its URL, and that the service is up. The gateway's log says how it failed."
        yield Advice("warning", "notify_failing", name, "It could not be told of a call that is still held.", fix)
    if diag.config.guard.notify and not diag.config.public_url:
        problem = "With no `public_url`, a notification's link opens only on the gateway's own machine."
        fix = "Set `public_url`, if approvers decide from another machine or a phone."
        yield Advice("note", "notify_link_local", str(diag.path), problem, fix)
