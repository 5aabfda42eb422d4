"""Where private data, untrusted content and a way to send meet, with no person between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tidegate.catalog.shelf import Item
from tidegate.config import Config
from tidegate.config.model import Mode
from tidegate.core.advice import Advice
from tidegate.core.labels import OUTWARD, Effect, Holds
from tidegate.core.labels import Source as LabelSource
from tidegate.doctor.report import Fine, Outcome
from tidegate.doctor.survey import Survey
from tidegate.doctor.wording import as_yaml, named
from tidegate.guards.patterns import forbids, grants

_SUBJECT = "lethal trifecta"
_APPS = "whatever an AI app reads by itself"


class Source(NamedTuple):
    server: str
    name: str
    reads: frozenset[Holds]


def check_trifecta(survey: Survey) -> Iterator[Outcome]:
    if not survey.ready:
        return
    mode = survey.config.guard.mode
    tools = [one for seen in survey.ready.values() for one in seen.tools if _is_usable(survey, one)]
    sources = list(_sources(survey, tools))
    private = [one for one in sources if one.reads & {Holds.PRIVATE, Holds.SECRET}]
    untrusted = [one.name for one in sources if Holds.UNTRUSTED in one.reads]
    untrusted = [_APPS, *untrusted, *sorted(survey.config.guard.always_tainted)]
    sinks = {name for name, seen in survey.ready.items() if seen.labeller.is_sink}
    outsiders = {sink for sink in sinks if any(one.server != sink for one in private)}
    exits = [one for one in tools if one.subject.server in outsiders or _may_send(one)]
    parts = {
        "private data": [one.name for one in private],
        "untrusted content": untrusted,
        "a way to send": _names(exits),
    }
    if missing := [part for part, names in parts.items() if not names]:
        yield Fine(_SUBJECT, f"No tool that was seen gives {' or '.join(missing)}.")
    elif mode is Mode.OBSERVE:
        problem = f"It is open in {mode} mode: injected text can have private data sent out."
        fix = f"Switch the guard on:{as_yaml({'guard': {'mode': Mode.BALANCED.value}})}"
        yield Advice("warning", "trifecta_open", _SUBJECT, problem + _listed(parts), fix)
    else:
        held = "once untrusted text is read, a person decides on what goes to a stranger"
        yield Fine(_SUBJECT, f"It is guarded in {mode} mode: {held}.{_listed(parts)}")
        yield from _allowed(survey, exits)


def _is_usable(survey: Survey, tool: Item) -> bool:
    return not survey.blocks.stop_subject(tool.subject) and _is_allowed_to_any(survey.config, tool)


def _is_allowed_to_any(config: Config, tool: Item) -> bool:
    if config.access is None:
        return True
    subject = tool.subject
    rules = [(r, one) for r in config.access for one in r.patterns if one.server == subject.server]
    is_allowed = any(rule.allows and grants(one, subject) for rule, one in rules)
    for_everybody = [(rule, one) for rule, one in rules if "*" in rule.to and not rule.when]
    return is_allowed and not any(
        not r.allows and forbids(one, subject) for r, one in for_everybody
    )


def _sources(survey: Survey, tools: Sequence[Item]) -> Iterator[Source]:
    for tool in tools:
        flagged = {Holds.UNTRUSTED} if tool.pin.findings else set()
        reads = (tool.labels.reads or frozenset()) | flagged
        yield Source(tool.subject.server, str(tool.subject), reads)
    for name, seen in survey.ready.items():
        if any(number for kind, number in seen.health.counts.items() if kind != "tools"):
            reads = seen.labeller.of_the_rest.reads or frozenset()
            yield Source(name, f"the resources or prompts of {name}", reads)


def _may_send(tool: Item) -> bool:
    effect = tool.labels.effect
    is_addressed = effect is Effect.ADD and bool(tool.labels.destinations)
    # Such a tool may be a shell, a browser or anything else that was not understood.
    is_unknown = effect is Effect.CHANGE and tool.labels.source is LabelSource.INFERRED
    return effect in OUTWARD or is_addressed or is_unknown


def _allowed(survey: Survey, exits: Sequence[Item]) -> Iterator[Advice]:
    """An allowance with no limit lets a tool send anywhere."""
    for allowance in survey.allowances:
        terms = allowance.terms
        opened = [
            one
            for one in exits
            if terms.cover(one.subject.in_general(), {}, ()) and not one.labels.needs_approval
        ]
        if opened and not (terms.folder or terms.values):
            problem = (
                f"It is open for {named([allowance.person])}, whose allowance lets these send "
                f"anywhere: {named(_names(opened))}."
            )
            fix = f"Run {survey.command('allowances', 'revoke', allowance.id)}."
            yield Advice("warning", "trifecta_allowed", _SUBJECT, problem, fix)


def _names(tools: Sequence[Item]) -> list[str]:
    return [str(tool.subject) for tool in tools]


def _listed(parts: dict[str, list[str]]) -> str:
    return "".join(f"\n  {part}: {named(_by_turns(names))}" for part, names in parts.items())


def _by_turns(names: list[str]) -> list[str]:
    """Each server's first, then each one's second, so that a list that is cut leaves none out."""
    turns: defaultdict[str, count[int]] = defaultdict(count)
    return sorted(names, key=lambda name: next(turns[name.partition("__")[0]]))
