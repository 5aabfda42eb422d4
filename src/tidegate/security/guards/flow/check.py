"""Gathers the facts of a call for the flow rules, and applies a person's allowances to their verdict."""

import asyncio
import logging
import re
import shlex
from collections.abc import Awaitable, Set

from tidegate.catalog.narrow import to_source_arguments
from tidegate.config.guard import GuardMode
from tidegate.core.labels import OUTWARD_EFFECTS, ArgumentRole, DataLabel, Effect, Labels, LabelSource
from tidegate.core.text import escape_invisible, shorten
from tidegate.core.verdict import Hold, Verdict
from tidegate.core.wire.codec import Object
from tidegate.security import scan
from tidegate.security.allowances import NO_ALLOWANCE_REASONS, Allowance, AllowanceTerms
from tidegate.security.guards.context import GuardContext
from tidegate.security.guards.flow.destinations import (
    DestinationSummary,
    check_links,
    check_mail_headers,
    check_paths,
    check_uri,
)
from tidegate.security.guards.flow.inferred import (
    READ_ONLY,
    CallEffect,
    has_script_argument,
    infer_effect,
    inferred_destinations,
)
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS, FlowFacts, reason_to_hold

log = logging.getLogger(__name__)

_UNCONFIRMED = "`strict` counts an inferred label only once a person has confirmed it"
_LINK_OR_OPTION = re.compile(r"[.:/\\%&]|[^\x00-\x7f]|^--")


def check_flow(ctx: GuardContext) -> Verdict | Awaitable[Verdict]:
    """Hold a call that breaks a flow rule, unless an allowance covers it. A large call is checked in a thread."""
    sent = model_params(ctx.call.params)
    if len(text := scan.searchable_json(sent)) > scan.MAX_INLINE_BYTES:
        return asyncio.to_thread(_check, ctx, sent, text)
    return _check(ctx, sent, text)


def _check(ctx: GuardContext, sent: Object, text: bytes) -> Verdict:
    flow = ctx.flow
    has_credential = scan.has_credential(sent, text)
    if has_credential:
        ctx.audit_fields["findings"] = [scan.ScanFinding.CREDENTIAL]
    is_plain, inferred = not (has_credential or ctx.labels.needs_approval), None
    if ctx.labels.source is LabelSource.INFERRED:
        if is_plain and DataLabel.UNTRUSTED not in flow.labels_read_by(ctx.call.caller):
            return None
        inferred = _classify_call(ctx, ctx.call.params.get("arguments") or {})
        if (inferred.effect, ctx.labels.effect) != (Effect.READ, Effect.READ):
            # An approval shows, and an allowance goes by, what this very call does.
            ctx.labels = ctx.labels._replace(effect=inferred.effect)
            ctx.audit_fields["effect"] = inferred.effect
    if is_plain and ctx.labels.effect is Effect.READ and not (ctx.is_sink or "uri" in sent):
        return None
    facts = _gather_facts(ctx, sent, inferred)._replace(has_credential=has_credential)
    if (reason := reason_to_hold(facts)) is None:
        return None
    if reason not in NO_ALLOWANCE_REASONS and (allowance := _find_allowance(ctx, facts)):
        ctx.audit_fields["allowance"] = allowance.id
        return None
    if flow.guard.mode is GuardMode.OBSERVE and not ctx.app_asks:
        ctx.audit_fields["would_hold"] = reason
        return None
    advice = HOLD_EXPLANATIONS[reason]
    if inferred and reason not in NO_ALLOWANCE_REASONS:
        advice += _relabel_hint(ctx, inferred)
    return Hold(reason, advice, untrusted=facts.destinations.merge(facts.links).untrusted)


def model_params(params: Object) -> Object:
    """Return the params that a model or its host chose.

    That is all but the name, and `_meta`, which differs between equal calls.
    """
    sent = params.copy()
    sent.pop("_meta", None)
    sent.pop("name", None)
    return sent


def _classify_call(ctx: GuardContext, arguments: Object) -> CallEffect:
    """Work out the effect of a call whose tool has inferred labels. A failure makes it a `change`."""
    try:
        upstream = _upstream_arguments(ctx, arguments)
        inferred = READ_ONLY if is_plain_read(ctx.labels, upstream) else infer_effect(ctx.labels, upstream)
    except Exception:
        log.exception("A call to %s could not be judged.", ctx.server.name)
        return CallEffect(Effect.CHANGE, "its arguments could not be judged")
    if ctx.flow.guard.mode is GuardMode.STRICT and inferred.effect is not Effect.CHANGE:
        return inferred._replace(effect=Effect.CHANGE, reason=_UNCONFIRMED)
    return inferred


def is_plain_read(labels: Labels, arguments: Object) -> bool:
    """Whether a read is given only numbers, flags and words, in arguments that have no role.

    This is the usual call, and `infer_effect` would take far longer to find that it only reads.
    """
    schema = labels.arguments
    if schema is None or schema.base_effect is not Effect.READ or schema.required_operations:
        return False
    for name, value in arguments.items():
        if name not in schema.declared or schema.roles[name] > ArgumentRole.SEARCH or name in schema.structured:
            return False
        for item in value if type(value) is list else (value,):
            if _LINK_OR_OPTION.search(item) if type(item) is str else type(item) in (list, dict):
                return False
    return True


def _relabel_hint(ctx: GuardContext, inferred: CallEffect) -> str:
    tool = shlex.quote(shorten(escape_invisible(str(ctx.subject)), 200))
    return (
        f". The tool has no label, so `{inferred.effect}` was inferred: {inferred.reason}. "
        f"If that is wrong, the user can correct it with `tidegate labels set {tool} --effect E`"
    )


def _gather_facts(ctx: GuardContext, sent: Object, inferred: CallEffect | None) -> FlowFacts:
    caller, flow, effect = ctx.call.caller, ctx.flow, ctx.labels.effect or Effect.CHANGE
    has_read = flow.labels_read_by(caller)
    facts = FlowFacts(has_read, effect, flow.guard.mode is GuardMode.STRICT, ctx.labels.needs_approval)
    is_to_sink = ctx.is_sink and flow.could_leak_to(ctx.subject.server, caller)
    if is_to_sink and effect is not Effect.CHANGE:
        facts = facts._replace(effect=Effect.SEND, is_to_sink=True)
    if DataLabel.UNTRUSTED not in has_read or facts.effect is Effect.CHANGE:
        return facts
    trusted = _trusted_destinations(ctx)
    if ctx.subject.kind == "resource" and not is_to_sink:
        hosts = DestinationSummary() if ctx.entry else check_uri(ctx.subject.name, trusted)
        return facts._replace(effect=Effect.FETCH, destinations=hosts) if hosts.total else facts
    if facts.effect not in (*OUTWARD_EFFECTS, Effect.ADD):
        return facts
    arguments = ctx.call.params.get("arguments") or {}
    if inferred and is_to_sink and effect in (Effect.READ, Effect.FETCH):
        return facts  # The sink gets it, wherever its links lead.
    destinations = _find_destinations(ctx, arguments, trusted)
    if facts.effect is Effect.ADD and destinations.total:
        facts = facts._replace(effect=Effect.SEND)
    is_inferred_fetch = inferred is not None and effect is Effect.FETCH
    use_heuristics = facts.effect in OUTWARD_EFFECTS and not is_inferred_fetch
    return facts._replace(destinations=destinations, links=check_links(sent, trusted, use_heuristics=use_heuristics))


def _trusted_destinations(ctx: GuardContext) -> Set[str]:
    return ctx.flow.guard.trusted | ctx.flow.allowances.trusted_destinations(ctx.call.caller.principal)


def _find_allowance(ctx: GuardContext, facts: FlowFacts) -> Allowance | None:
    arguments, tool = ctx.call.params.get("arguments") or {}, ctx.tool
    declared = tool.upstream_schema.get("properties", {}) if tool else {}
    for allowance in ctx.flow.allowances.active_for(ctx.call.caller.principal):
        terms = allowance.terms
        if (
            (terms.covers_secrets or DataLabel.SECRET not in facts.has_read)
            and terms.covers(ctx.subject.generalized(), arguments, declared)
            and (facts.effect not in OUTWARD_EFFECTS or _outward_call_is_covered(ctx, facts, terms))
            and _change_is_covered(ctx, terms)
        ):
            return allowance
    return None


def _outward_call_is_covered(ctx: GuardContext, facts: FlowFacts, terms: AllowanceTerms) -> bool:
    """Whether an allowance covers where a call goes.

    The same `to` does not allow any `bcc`, nor a folder any address.
    """
    if terms.folder or not terms.values:
        return not terms.folder
    return _destinations_are_fixed(ctx, facts.destinations.merge(facts.links), terms)


def _change_is_covered(ctx: GuardContext, terms: AllowanceTerms) -> bool:
    """Whether a limited allowance covers a `change`, which may also send, fetch or run a command past those limits."""
    if ctx.labels.effect is not Effect.CHANGE or not (terms.folder or terms.values):
        return True
    arguments = ctx.call.params.get("arguments") or {}
    if terms.subject is None and has_script_argument(ctx.labels, _upstream_arguments(ctx, arguments)):
        return False
    return _destinations_are_fixed(ctx, _find_destinations(ctx, arguments, _trusted_destinations(ctx)), terms)


def _destinations_are_fixed(ctx: GuardContext, destinations: DestinationSummary, terms: AllowanceTerms) -> bool:
    """Whether every untrusted destination is in an argument whose value the allowance fixes."""
    arguments, names = ctx.call.params.get("arguments") or {}, terms.values or ()
    fixed = {key: value for key, value in arguments.items() if key.casefold() in names}
    seen = _find_destinations(ctx, fixed, set()).merge(check_links(fixed, set()))
    return not destinations.is_unclear and set(seen.untrusted).issuperset(destinations.untrusted)


def _find_destinations(ctx: GuardContext, arguments: Object, trusted: Set[str]) -> DestinationSummary:
    tool, labels, upstream = ctx.tool, ctx.labels, _upstream_arguments(ctx, arguments)
    uses_inference = labels.source is LabelSource.INFERRED or labels.effect is Effect.CHANGE
    paths, schema = labels.destinations or (), labels.arguments if uses_inference else None
    # A narrow tool's inherited destinations name its source's arguments.
    has_own = tool and tool.narrowing and ctx.server.tools[tool.name].labels.destinations
    found = inferred_destinations(schema, upstream, trusted) if schema else DestinationSummary()
    if labels.effect is Effect.SEND or (labels.effect is Effect.ADD and paths):
        found = found.merge(check_mail_headers(upstream, trusted))
    if schema and paths == schema.destinations and not has_own:
        return found
    named = arguments if has_own else upstream
    return found.merge(check_paths(named, paths, trusted, is_fetched=labels.effect is Effect.FETCH))


def _upstream_arguments(ctx: GuardContext, arguments: Object) -> Object:
    tool = ctx.tool
    return to_source_arguments(tool.narrowing, arguments) if tool and tool.narrowing else arguments
