"""The choices that a person has on a held call. Every page, form and terminal shows these, in these words."""

from typing import NamedTuple

from tidegate.config.guard import ApprovalAction
from tidegate.security.approvals.store import Approval, HeldRequest

ONCE, HOUR, ALWAYS, DENY = "once", "hour", "always", "deny"
ONLY_READS = "read"


class Choice(NamedTuple):
    id: str
    label: str
    """One printable line that says exactly what it grants."""
    actions: frozenset[ApprovalAction]
    """What the person must be permitted. Anyone may deny a call of their own, whatever this says."""


def choices_for(request: HeldRequest) -> list[Choice]:
    """Return the choices, with the denial last. A lasting one runs this call too."""
    approving = frozenset({ApprovalAction.APPROVE})
    lasting = []
    if offer := request.offer:
        granting = approving | {ApprovalAction.TRUST if offer.grants[0].destination else ApprovalAction.ALLOW}
        lasting = [
            Choice(HOUR, f"For an hour, {offer.phrase}", granting),
            Choice(ALWAYS, f"Always {offer.phrase}", granting),
        ]
    return [Choice(ONCE, "Allow once", approving), *lasting, Choice(DENY, "Deny", approving)]


def correction_for(approval: Approval) -> Choice | None:
    """Return the choice that corrects the tool's label, if the call offers it. It is for administrators alone."""
    label = "This tool only reads: stop holding calls like this one, for everyone"
    return Choice(ONLY_READS, label, frozenset()) if approval.summary.is_inferred else None
