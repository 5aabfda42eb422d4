"""The flow rules. Each is a pure function from the facts of a call to a reason for holding it."""

from typing import NamedTuple

from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel, Effect
from tidegate.core.verdict import Reason
from tidegate.security.guards.flow.destinations import DestinationSummary


class FlowFacts(NamedTuple):
    """All that the rules know of a call and its caller."""

    has_read: frozenset[DataLabel]
    effect: Effect
    """The effect of this call, which its arguments or a sink can make differ from its tool's label."""
    is_strict: bool = False
    needs_approval: bool = False
    has_credential: bool = False
    is_to_sink: bool = False
    """Whether the call goes to a sink, from a principal who may have read private data elsewhere."""
    destinations: DestinationSummary = DestinationSummary()
    links: DestinationSummary = DestinationSummary()


def approval_required(facts: FlowFacts) -> Reason | None:
    return Reason.APPROVAL_REQUIRED if facts.needs_approval else None


def no_credential_leaves(facts: FlowFacts) -> Reason | None:
    might_leave = DataLabel.UNTRUSTED in facts.has_read and facts.effect is not Effect.READ
    is_held = facts.has_credential and (facts.effect in OUTWARD_EFFECTS or might_leave)
    return Reason.CREDENTIAL_IN_ARGUMENTS if is_held else None


def only_reads_after_a_secret(facts: FlowFacts) -> Reason | None:
    return Reason.SECRET_READ if DataLabel.SECRET in facts.has_read else None


def no_changes(facts: FlowFacts) -> Reason | None:
    return Reason.TAINTED_CHANGE if facts.effect is Effect.CHANGE else None


def no_additions_if_strict(facts: FlowFacts) -> Reason | None:
    return Reason.TAINTED_ADD if facts.effect is Effect.ADD and facts.is_strict else None


def trusted_destinations(facts: FlowFacts) -> Reason | None:
    if facts.effect not in OUTWARD_EFFECTS:
        return None
    if facts.destinations.is_unclear:
        return Reason.UNCLEAR_DESTINATION
    if not facts.destinations.total:
        return Reason.PRIVATE_TO_SINK if facts.is_to_sink else Reason.NO_DESTINATION
    return Reason.UNTRUSTED_DESTINATION if facts.destinations.untrusted else None


def trusted_links(facts: FlowFacts) -> Reason | None:
    return Reason.UNTRUSTED_LINK if facts.links.untrusted or facts.links.is_unclear else None


UNCONDITIONAL_RULES = (approval_required, no_credential_leaves)
TAINT_RULES = (only_reads_after_a_secret, no_changes, no_additions_if_strict, trusted_destinations, trusted_links)


def reason_to_hold(facts: FlowFacts) -> Reason | None:
    """Return the first rule's reason.

    The taint rules apply only to a tainted caller's call that does more than read.
    """
    acts = DataLabel.UNTRUSTED in facts.has_read and facts.effect is not Effect.READ
    for rule in (*UNCONDITIONAL_RULES, *TAINT_RULES) if acts else UNCONDITIONAL_RULES:
        if reason := rule(facts):
            return reason
    return None


_TAINTED = "the model may have read text that a stranger wrote"
HOLD_EXPLANATIONS = {
    Reason.APPROVAL_REQUIRED: "every call of this tool needs approval",
    Reason.CREDENTIAL_IN_ARGUMENTS: "it contains what looks like a password or a key",
    Reason.SECRET_READ: "the model has read a secret, and may have read text that a stranger wrote",
    Reason.TAINTED_CHANGE: f"it may change or delete something, and {_TAINTED}",
    Reason.TAINTED_ADD: f"it creates something, and {_TAINTED}",
    Reason.PRIVATE_TO_SINK: f"it could take private data to an outsider, and {_TAINTED}",
    Reason.NO_DESTINATION: f"it does not say where it goes, and {_TAINTED}",
    Reason.UNCLEAR_DESTINATION: f"an address in it is not plainly written, and {_TAINTED}",
    Reason.UNTRUSTED_DESTINATION: f"its destination is not trusted, and {_TAINTED}",
    Reason.UNTRUSTED_LINK: f"it has a link that is not trusted, and {_TAINTED}",
}
"""Each completes the sentence "The call is held because …"."""
