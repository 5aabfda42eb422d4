"""Groups the many outcomes that records name into the few kinds that the console shows."""

from enum import StrEnum

from tidegate.core.verdict import Reason


class OutcomeKind(StrEnum):
    OK = "ok"
    FAILED = "failed"
    HELD = "held"
    REFUSED = "refused"
    """Any outcome that is of no other kind."""
    CANCELLED = "cancelled"
    ASKED = "asked"
    """The server asked for input, so only one round of the call has ended."""


_OUTCOMES_BY_KIND: dict[OutcomeKind, tuple[str, ...]] = {
    OutcomeKind.OK: ("ok",),
    OutcomeKind.FAILED: (
        *("tool_error", "error", "gateway_error", Reason.AUDIT_FAILED, Reason.GUARD_FAILED),
        *(Reason.SERVER_UNAVAILABLE, Reason.SERVER_TIMEOUT, Reason.SERVER_FAILED),
    ),
    OutcomeKind.HELD: (
        *(Reason.DEFINITION_CHANGED, Reason.APPROVAL_REQUIRED, Reason.CREDENTIAL_IN_ARGUMENTS),
        *(Reason.SECRET_READ, Reason.TAINTED_CHANGE, Reason.TAINTED_ADD, Reason.PRIVATE_TO_SINK),
        *(Reason.NO_DESTINATION, Reason.UNCLEAR_DESTINATION),
        *(Reason.UNTRUSTED_DESTINATION, Reason.UNTRUSTED_LINK),
    ),
    OutcomeKind.CANCELLED: ("cancelled",),
    OutcomeKind.ASKED: ("input_required",),
}
_KIND_BY_OUTCOME = {outcome: kind for kind, outcomes in _OUTCOMES_BY_KIND.items() for outcome in outcomes}


def classify_outcome(outcome: str | None) -> OutcomeKind:
    return _KIND_BY_OUTCOME.get(outcome or "", OutcomeKind.REFUSED)


def outcomes_of_kind(kind: OutcomeKind) -> list[str]:
    """Return the outcomes of a kind. For `REFUSED`, which is all the rest, the list is empty."""
    return list(map(str, _OUTCOMES_BY_KIND.get(kind, ())))
