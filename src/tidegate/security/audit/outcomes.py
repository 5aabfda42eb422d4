"""The many outcomes that records name, in the few kinds that a person tells apart."""

from enum import StrEnum

from tidegate.core.verdict import Reason


class OutcomeKind(StrEnum):
    OK = "ok"
    FAILED = "failed"
    HELD = "held"
    REFUSED = "refused"
    """Whatever is none of the others."""
    CANCELLED = "cancelled"
    ASKED = "asked"
    """Only a round has ended."""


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
_KIND_BY_OUTCOME = {outcome: ending for ending, outcomes in _OUTCOMES_BY_KIND.items() for outcome in outcomes}


def classify_outcome(outcome: str | None) -> OutcomeKind:
    return _KIND_BY_OUTCOME.get(outcome or "", OutcomeKind.REFUSED)


def outcomes_of_kind(kind: OutcomeKind) -> list[str]:
    return list(map(str, _OUTCOMES_BY_KIND.get(kind, ())))
