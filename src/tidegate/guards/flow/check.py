"""Gathering the facts of a call for the rules, and heeding what a person has allowed."""

import asyncio
import logging
import re
import shlex
from collections.abc import Awaitable, Set

from tidegate import scan
from tidegate.approvals.allowances import NEVER_ALLOWED, Allowance, Terms
from tidegate.catalog.narrow import widened
from tidegate.config.model import Mode
from tidegate.core.labels import OUTWARD, Effect, Holds, Labels, Role, Source
from tidegate.core.text import revealed, shortened
from tidegate.core.verdict import Hold, Verdict
from tidegate.guards.case import Case
from tidegate.guards.flow import reach
from tidegate.guards.flow.inferred import (
    ONLY_READS,
    Judgement,
    destinations_of,
    gives_script,
    judge,
)
from tidegate.guards.flow.reach import Reach
from tidegate.guards.flow.rules import WHY, Facts, reason_to_hold
from tidegate.wire.codec import Object

log = logging.getLogger(__name__)

_UNCONFIRMED = "`strict` counts an inferred label only once a person has confirmed it"
_LINK_OR_OPTION = re.compile(r"[.:/\\%&]|[^\x00-\x7f]|^--")


def check_flow(case: Case) -> Verdict | Awaitable[Verdict]:
    sent = sent_by(case.call.params)
    if len(text := scan.searchable(sent)) > scan.QUICK_BYTES:
        return asyncio.to_thread(_check, case, sent, text)
    return _check(case, sent, text)


def _check(case: Case, sent: Object, text: bytes) -> Verdict:
    flow = case.flow
    has_credential = scan.has_credential(sent, text)
    if has_credential:
        case.notes["findings"] = [scan.Finding.CREDENTIAL]
    is_plain, judgement = not (has_credential or case.labels.needs_approval), None
    if case.labels.source is Source.INFERRED:
        if is_plain and Holds.UNTRUSTED not in flow.read_by(case.call.caller):
            return None
        judgement = _judgement(case, case.call.params.get("arguments") or {})
        if (judgement.effect, case.labels.effect) != (Effect.READ, Effect.READ):
            # An approval shows, and an allowance goes by, what this very call does.
            case.labels = case.labels._replace(effect=judgement.effect)
            case.notes["effect"] = judgement.effect
    if is_plain and case.labels.effect is Effect.READ and not (case.is_sink or "uri" in sent):
        return None
    facts = _facts(case, sent, judgement)._replace(has_credential=has_credential)
    if (reason := reason_to_hold(facts)) is None:
        return None
    if reason not in NEVER_ALLOWED and (allowance := _allowance(case, facts)):
        case.notes["allowance"] = allowance.id
        return None
    if flow.guard.mode is Mode.OBSERVE:
        case.notes["would_hold"] = reason
        return None
    advice = WHY[reason]
    if judgement and reason not in NEVER_ALLOWED:
        advice += _how_to_correct(case, judgement)
    return Hold(reason, advice, untrusted=facts.destinations.joined(facts.links).untrusted)


def sent_by(params: Object) -> Object:
    """All that a model or its host chose to say. `_meta` differs between equal calls."""
    sent = params.copy()
    sent.pop("_meta", None)
    sent.pop("name", None)
    return sent


def _judgement(case: Case, arguments: Object) -> Judgement:
    """Judge a call of a tool with inferred labels. A failure makes it a `change`."""
    try:
        whole = _for_its_server(case, arguments)
        judgement = ONLY_READS if is_plain_read(case.labels, whole) else judge(case.labels, whole)
    except Exception:
        log.exception("A call to %s could not be judged.", case.server.name)
        return Judgement(Effect.CHANGE, "its arguments could not be judged")
    if case.flow.guard.mode is Mode.STRICT and judgement.effect is not Effect.CHANGE:
        return judgement._replace(effect=Effect.CHANGE, reason=_UNCONFIRMED)
    return judgement


def is_plain_read(labels: Labels, arguments: Object) -> bool:
    """Whether a read is given only numbers, flags and words, in arguments that have no role.

    This is the usual call, and `judge` would take far longer to find that it only reads.
    """
    known = labels.arguments
    if known is None or known.usual is not Effect.READ or known.needed:
        return False
    for name, value in arguments.items():
        if (
            name not in known.declared
            or known.roles[name] > Role.SEARCH
            or name in known.structured
        ):
            return False
        for one in value if type(value) is list else (value,):
            if _LINK_OR_OPTION.search(one) if type(one) is str else type(one) in (list, dict):
                return False
    return True


def _how_to_correct(case: Case, judgement: Judgement) -> str:
    tool = shlex.quote(shortened(revealed(str(case.subject)), 200))
    return (
        f". The tool has no label, so `{judgement.effect}` was inferred: {judgement.reason}. "
        f"If that is wrong, the user can correct it with `tidegate labels set {tool} --effect E`"
    )


def _facts(case: Case, sent: Object, judgement: Judgement | None) -> Facts:
    caller, flow, effect = case.call.caller, case.flow, case.labels.effect or Effect.CHANGE
    has_read = flow.read_by(caller)
    facts = Facts(has_read, effect, flow.guard.mode is Mode.STRICT, case.labels.needs_approval)
    is_to_sink = case.is_sink and flow.could_leak_to(case.subject.server, caller)
    if is_to_sink and effect is not Effect.CHANGE:
        facts = facts._replace(effect=Effect.SEND, is_to_sink=True)
    if Holds.UNTRUSTED not in has_read or facts.effect is Effect.CHANGE:
        return facts
    trusted = _trusted(case)
    if case.subject.kind == "resource" and not is_to_sink:
        hosts = Reach() if case.item else reach.of_uri(case.subject.name, trusted)
        return facts._replace(effect=Effect.FETCH, destinations=hosts) if hosts.places else facts
    if facts.effect not in (*OUTWARD, Effect.ADD):
        return facts
    arguments = case.call.params.get("arguments") or {}
    if judgement and is_to_sink and effect in (Effect.READ, Effect.FETCH):
        return facts  # The sink gets it, wherever its links lead.
    destinations = _destinations(case, arguments, trusted)
    if facts.effect is Effect.ADD and destinations.places:
        facts = facts._replace(effect=Effect.SEND)
    is_inferred_fetch = judgement is not None and effect is Effect.FETCH
    guesses = facts.effect in OUTWARD and not is_inferred_fetch
    return facts._replace(
        destinations=destinations, links=reach.of_links(sent, trusted, guesses=guesses)
    )


def _trusted(case: Case) -> Set[str]:
    return case.flow.guard.trusted | case.flow.allowances.trusted_by(case.call.caller.principal)


def _allowance(case: Case, facts: Facts) -> Allowance | None:
    arguments, tool = case.call.params.get("arguments") or {}, case.tool
    declared = tool.own_schema.get("properties", {}) if tool else {}
    for one in case.flow.allowances.of(case.call.caller.principal):
        terms = one.terms
        if (
            (terms.covers_secrets or Holds.SECRET not in facts.has_read)
            and terms.cover(case.subject.in_general(), arguments, declared)
            and (facts.effect not in OUTWARD or _leads_nowhere_else(case, facts, terms))
            and _stays_within(case, terms)
        ):
            return one
    return None


def _leads_nowhere_else(case: Case, facts: Facts, terms: Terms) -> bool:
    """To allow mail with the same `to` is not to allow any `bcc`, nor is a folder any address."""
    if terms.folder or not terms.values:
        return not terms.folder
    return _is_kept(case, facts.destinations.joined(facts.links), terms)


def _stays_within(case: Case, terms: Terms) -> bool:
    """A `change` may also send, fetch or run a command, which no folder or fixed value limits."""
    if case.labels.effect is not Effect.CHANGE or not (terms.folder or terms.values):
        return True
    arguments = case.call.params.get("arguments") or {}
    if terms.subject is None and gives_script(case.labels, _for_its_server(case, arguments)):
        return False
    return _is_kept(case, _destinations(case, arguments, _trusted(case)), terms)


def _is_kept(case: Case, reached: Reach, terms: Terms) -> bool:
    """Whether every untrusted place is in an argument whose value the allowance fixes."""
    arguments, names = case.call.params.get("arguments") or {}, terms.values or ()
    kept = {key: value for key, value in arguments.items() if key.casefold() in names}
    seen = _destinations(case, kept, set()).joined(reach.of_links(kept, set()))
    return not reached.is_unclear and set(seen.untrusted).issuperset(reached.untrusted)


def _destinations(case: Case, arguments: Object, trusted: Set[str]) -> Reach:
    tool, labels, whole = case.tool, case.labels, _for_its_server(case, arguments)
    is_judged = labels.source is Source.INFERRED or labels.effect is Effect.CHANGE
    paths, known = labels.destinations or (), labels.arguments if is_judged else None
    # A narrow tool's inherited destinations name its source's arguments.
    has_own = tool and tool.narrowing and case.server.tools[tool.name].labels.destinations
    is_fetched = labels.effect is Effect.FETCH
    found = destinations_of(known, whole, trusted) if known else Reach()
    if labels.effect is Effect.SEND or (labels.effect is Effect.ADD and paths):
        found = found.joined(reach.of_headers(whole, trusted))
    if known and paths == known.destinations and not has_own:
        return found
    named = arguments if has_own else whole
    return found.joined(reach.of_destinations(named, paths, trusted, is_fetched=is_fetched))


def _for_its_server(case: Case, arguments: Object) -> Object:
    tool = case.tool
    return widened(tool.narrowing, arguments) if tool and tool.narrowing else arguments
