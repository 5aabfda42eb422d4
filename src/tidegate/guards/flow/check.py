"""Gathering the facts of a call for the rules, and heeding what a person has allowed."""

import asyncio
from collections.abc import Awaitable, Set

from tidegate import scan
from tidegate.approvals.allowances import NEVER_ALLOWED, Allowance, Terms
from tidegate.catalog.narrow import widened
from tidegate.config.model import Mode
from tidegate.core.labels import OUTWARD, Effect, Holds
from tidegate.core.verdict import Hold, Verdict
from tidegate.guards.case import Case
from tidegate.guards.flow import reach
from tidegate.guards.flow.reach import Reach
from tidegate.guards.flow.rules import WHY, Facts, reason_to_hold
from tidegate.wire.codec import Object

_IF_UNLABELLED = {Mode.STRICT: Effect.CHANGE}
_HARMLESS = (None, Effect.READ)


def check_flow(case: Case) -> Verdict | Awaitable[Verdict]:
    sent = sent_by(case.call.params)
    if len(text := scan.searchable(sent)) > scan.QUICK_BYTES:
        return asyncio.to_thread(_check, case, sent, text)
    return _check(case, sent, text)


def _check(case: Case, sent: Object, text: bytes) -> Verdict:
    labels, flow = case.labels, case.flow
    has_credential = scan.has_credential(sent, text)
    if has_credential:
        case.notes["findings"] = [scan.Finding.CREDENTIAL]
    effect = labels.effect or _IF_UNLABELLED.get(flow.guard.mode)
    is_plain = not (has_credential or labels.needs_approval or case.is_sink or "uri" in sent)
    if is_plain and effect in _HARMLESS:
        return None
    facts = _facts(case, sent, effect)._replace(has_credential=has_credential)
    if (reason := reason_to_hold(facts)) is None:
        return None
    if reason not in NEVER_ALLOWED and (allowance := _allowance(case, facts)):
        case.notes["allowance"] = allowance.id
        return None
    if flow.guard.mode is Mode.OBSERVE:
        case.notes["would_hold"] = reason
        return None
    untrusted = {*facts.destinations.untrusted, *facts.links.untrusted}
    return Hold(reason, WHY[reason], untrusted=tuple(sorted(untrusted)))


def sent_by(params: Object) -> Object:
    """All that a model or its host chose to say. `_meta` differs between equal calls."""
    sent = params.copy()
    sent.pop("_meta", None)
    sent.pop("name", None)
    return sent


def _facts(case: Case, sent: Object, effect: Effect | None) -> Facts:
    principal, flow = case.call.caller.principal, case.flow
    has_read = flow.read_by(case.call.caller)
    facts = Facts(has_read, effect, flow.guard.mode is Mode.STRICT, case.labels.needs_approval)
    is_to_sink = case.is_sink and flow.could_leak_to(case.subject.server, case.call.caller)
    if is_to_sink and effect is not Effect.CHANGE:
        facts = facts._replace(effect=Effect.SEND, is_to_sink=True)
    if Holds.UNTRUSTED not in has_read or facts.effect is Effect.CHANGE:
        return facts
    trusted = flow.guard.trusted | flow.allowances.trusted_by(principal)
    if case.subject.kind == "resource" and not is_to_sink:
        hosts = Reach() if case.item else reach.of_uri(case.subject.name, trusted)
        return facts._replace(effect=Effect.FETCH, destinations=hosts) if hosts.places else facts
    if facts.effect not in (*OUTWARD, Effect.ADD):
        return facts
    destinations = _destinations(case, case.call.params.get("arguments") or {}, trusted)
    if facts.effect is Effect.ADD and destinations.places:
        facts = facts._replace(effect=Effect.SEND)
    links = reach.of_links(sent, trusted, guesses=facts.effect in OUTWARD)
    return facts._replace(destinations=destinations, links=links)


def _allowance(case: Case, facts: Facts) -> Allowance | None:
    arguments, tool = case.call.params.get("arguments") or {}, case.tool
    declared = tool.definition["inputSchema"].get("properties", {}) if tool else {}
    for one in case.flow.allowances.of(case.call.caller.principal):
        terms = one.terms
        if (
            (terms.covers_secrets or Holds.SECRET not in facts.has_read)
            and terms.cover(case.subject.in_general(), arguments, declared)
            and (facts.effect not in OUTWARD or _leads_nowhere_else(case, facts, terms))
        ):
            return one
    return None


def _leads_nowhere_else(case: Case, facts: Facts, terms: Terms) -> bool:
    """To allow mail with the same `to` is not to allow any `bcc`, nor is a folder any address."""
    if terms.folder or not terms.values:
        return not terms.folder
    arguments = case.call.params["arguments"]
    kept = {key: value for key, value in arguments.items() if key.casefold() in terms.values}
    seen = {*_destinations(case, kept, set()).untrusted, *reach.of_links(kept, set()).untrusted}
    reaches = facts.destinations, facts.links
    return not any(one.is_unclear or not seen.issuperset(one.untrusted) for one in reaches)


def _destinations(case: Case, arguments: Object, trusted: Set[str]) -> Reach:
    tool, paths = case.tool, case.labels.destinations or ()
    # A narrow tool's inherited destinations name its source's arguments.
    if tool and tool.narrowing and case.server.tools[tool.name].labels.destinations is None:
        arguments = widened(tool.narrowing, arguments)
    return reach.of_destinations(
        arguments, paths, trusted, is_fetched=case.labels.effect is Effect.FETCH
    )
