"""The rules. Each is a pure function from the facts of a call to a reason for holding it."""

from typing import NamedTuple

from tidegate.core.labels import OUTWARD, Effect, Holds
from tidegate.core.verdict import Reason
from tidegate.guards.flow.reach import Reach


class Facts(NamedTuple):
    has_read: frozenset[Holds]
    effect: Effect
    """As it counts for this call."""
    is_strict: bool = False
    needs_approval: bool = False
    has_credential: bool = False
    is_to_sink: bool = False
    """Whether an outsider would get it from a principal who holds others' private data."""
    destinations: Reach = Reach()
    links: Reach = Reach()


def always_approved(facts: Facts) -> Reason | None:
    return Reason.APPROVAL_REQUIRED if facts.needs_approval else None


def no_credential_leaves(facts: Facts) -> Reason | None:
    might_leave = Holds.UNTRUSTED in facts.has_read and facts.effect is not Effect.READ
    is_held = facts.has_credential and (facts.effect in OUTWARD or might_leave)
    return Reason.CREDENTIAL_IN_ARGUMENTS if is_held else None


def only_reads_after_a_secret(facts: Facts) -> Reason | None:
    return Reason.SECRET_READ if Holds.SECRET in facts.has_read else None


def no_changes(facts: Facts) -> Reason | None:
    return Reason.TAINTED_CHANGE if facts.effect is Effect.CHANGE else None


def no_additions_if_strict(facts: Facts) -> Reason | None:
    return Reason.TAINTED_ADD if facts.effect is Effect.ADD and facts.is_strict else None


def trusted_destinations(facts: Facts) -> Reason | None:
    if facts.effect not in OUTWARD:
        return None
    if facts.destinations.is_unclear:
        return Reason.UNCLEAR_DESTINATION
    if not facts.destinations.places:
        return Reason.PRIVATE_TO_SINK if facts.is_to_sink else Reason.NO_DESTINATION
    return Reason.UNTRUSTED_DESTINATION if facts.destinations.untrusted else None


def trusted_links(facts: Facts) -> Reason | None:
    return Reason.UNTRUSTED_LINK if facts.links.untrusted or facts.links.is_unclear else None


WHATEVER_WAS_READ = (always_approved, no_credential_leaves)
ONCE_TAINTED = (
    only_reads_after_a_secret,
    no_changes,
    no_additions_if_strict,
    trusted_destinations,
    trusted_links,
)


def reason_to_hold(facts: Facts) -> Reason | None:
    acts = Holds.UNTRUSTED in facts.has_read and facts.effect is not Effect.READ
    for rule in (*WHATEVER_WAS_READ, *ONCE_TAINTED) if acts else WHATEVER_WAS_READ:
        if reason := rule(facts):
            return reason
    return None


_TAINTED = "text that an outsider can write may have been read"
WHY = {
    Reason.APPROVAL_REQUIRED: "every call of this tool needs approval",
    Reason.CREDENTIAL_IN_ARGUMENTS: "its arguments hold what looks like a credential",
    Reason.SECRET_READ: f"{_TAINTED}, and a secret was read too",
    Reason.TAINTED_CHANGE: f"{_TAINTED}, and this call may change or delete something",
    Reason.TAINTED_ADD: f"{_TAINTED}, and this call creates something",
    Reason.PRIVATE_TO_SINK: f"{_TAINTED}, and this call could take private data to an outsider",
    Reason.NO_DESTINATION: f"{_TAINTED}, and this call does not say where it goes",
    Reason.UNCLEAR_DESTINATION: f"{_TAINTED}, and an address in this call is not plainly written",
    Reason.UNTRUSTED_DESTINATION: f"{_TAINTED}, and this call's destination is not trusted",
    Reason.UNTRUSTED_LINK: f"{_TAINTED}, and this call holds a link that is not trusted",
}
