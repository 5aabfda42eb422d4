"""Works out the lasting grant to offer with a held call: its project, its destination, or its tool in one place."""

import re

from tidegate.catalog.inference.verbs import words_of
from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel, Effect
from tidegate.core.text import escape_invisible, word_set
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import Object
from tidegate.security.allowances.terms import NO_ALLOWANCE_REASONS, AllowanceTerms, Offer, fixed_values
from tidegate.security.guards.flow.allowed import AllowanceMatcher
from tidegate.security.guards.flow.files import project_of
from tidegate.security.guards.flow.rules import reason_to_hold

_MAX_DESTINATIONS = 3
_PLACE_WORDS = word_set(
    "owner org organization repo repository project channel team workspace board space database calendar namespace"
    " bucket base table collection vault"
)
_ID_WORDS = word_set("id key name slug")
# A button names these, so none may be long or look like a sentence of the gateway's.
_PLAIN_VALUE = re.compile(r"(?=.{1,78}\Z)[\w#@.+:/'-]+(?: [\w#@.+:/'-]+){0,2}")


def offer_for(matcher: AllowanceMatcher, reason: Reason) -> Offer | None:
    """Return the grant that a person would most likely want, or None where only this one call can be judged."""
    if reason in NO_ALLOWANCE_REASONS:
        return None
    if matcher.stays_local:
        offer = _project_offer(matcher)
    elif reason in (Reason.UNTRUSTED_DESTINATION, Reason.UNTRUSTED_LINK):
        offer = _destination_offer(matcher)
    else:
        offer = _tool_offer(matcher, reason)
    conversation = matcher.ctx.call.conversation
    if offer and conversation and not conversation.is_own_chat:  # A grant belongs to the host's user.
        return offer._replace(phrase=f"{offer.phrase}, in every conversation")
    return offer


def _project_offer(matcher: AllowanceMatcher) -> Offer | None:
    paths, ctx = matcher.paths, matcher.ctx
    if not (folder := paths and project_of(ctx, paths[0])):
        return None
    terms = AllowanceTerms(folder=folder, covers_secrets=True, client=ctx.call.caller.principal.client)
    phrase = f"let this app change files in {_quoted(folder)}"
    return Offer(phrase, [terms], [terms]) if matcher.miss(terms) is None else None


def _destination_offer(matcher: AllowanceMatcher) -> Offer | None:
    facts, is_fetch = matcher.facts, matcher.ctx.labels.effect is Effect.FETCH
    untrusted = facts.destinations.merge(facts.links).untrusted
    recipients = [place for place in facts.destinations.untrusted if not place.startswith("https://")]
    places = recipients or facts.destinations.untrusted or untrusted
    if len(places) > _MAX_DESTINATIONS or not all(map(_PLAIN_VALUE.fullmatch, places)):
        return None
    trusting = facts._replace(
        destinations=facts.destinations._replace(untrusted=()), links=facts.links._replace(untrusted=())
    )
    needs = [] if reason_to_hold(trusting) else [AllowanceTerms(place) for place in untrusted]
    verb = "send to" if recipients and not is_fetch else "contact"
    phrase = f"let any tool {verb} {' and '.join(map(_quoted, places))}"
    return Offer(phrase, [AllowanceTerms(place) for place in places], needs)


def _tool_offer(matcher: AllowanceMatcher, reason: Reason) -> Offer | None:
    """Offer the tool in this repository, project or channel, or anywhere if it has no such argument."""
    ctx, facts = matcher.ctx, matcher.facts
    properties = ctx.tool.upstream_schema.get("properties", {}) if ctx.tool else {}
    names = [name for name in properties if _names_a_place(name)]
    names += [part for path in ctx.labels.destinations or () for part in path.split("+") if part in properties]
    place: Object = {name: matcher.arguments[name] for name in names if matcher.arguments.get(name) not in (None, "")}
    if not all(type(value) in (str, int) and _PLAIN_VALUE.fullmatch(str(value)) for value in place.values()):
        return None
    has_secret = DataLabel.SECRET in facts.has_read
    goes_anywhere = facts.effect in OUTWARD_EFFECTS and reason is not Reason.PRIVATE_TO_SINK
    if not place and (names or matcher.paths or goes_anywhere):
        return None
    subject = ctx.subject.generalized()
    terms = AllowanceTerms(None, subject.server, str(subject), None, fixed_values(place), has_secret, checks_links=True)
    where = " and ".join(f"{escape_invisible(name)} is {_quoted(str(value))}" for name, value in place.items())
    phrase = f"let {_quoted(str(subject))} run {f'where {where}' if where else 'with any text'}"
    phrase += ", though a secret was read" if has_secret else ""
    return Offer(phrase, [terms], [terms]) if matcher.miss(terms) is None else None


def _names_a_place(name: str) -> bool:
    words = [word for word in words_of(name[:40]) if word not in _ID_WORDS]
    return len(name) <= 40 and bool(words) and words[-1] in _PLACE_WORDS


def _quoted(text: str) -> str:
    return "“" + re.sub("[“”]", lambda mark: ascii(mark[0])[1:-1], escape_invisible(text)) + "”"
