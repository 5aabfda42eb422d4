"""Where private data, untrusted content and a way to send meet, with no person between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tidegate.catalog.catalog import CatalogEntry
from tidegate.config import Config
from tidegate.config.guard import GuardMode
from tidegate.core.advice import Advice
from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel, Effect
from tidegate.core.labels import LabelSource as LabelSource
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, as_yaml, join_names
from tidegate.security.guards.patterns import matches_allow, matches_deny

_SUBJECT = "lethal trifecta"
_APP_OWN_READS = "whatever an AI app reads by itself"


class DataSource(NamedTuple):
    server: str
    name: str
    reads: frozenset[DataLabel]


def check_trifecta(diag: Diagnostics) -> Iterator[CheckResult]:
    if not diag.ready_servers:
        return
    mode = diag.config.guard.mode
    tools = [one for probed in diag.ready_servers.values() for one in probed.tools if _is_usable(diag, one)]
    sources = list(_data_sources(diag, tools))
    private = [one for one in sources if one.reads & {DataLabel.PRIVATE, DataLabel.SECRET}]
    untrusted = [one.name for one in sources if DataLabel.UNTRUSTED in one.reads]
    untrusted = [_APP_OWN_READS, *untrusted, *sorted(diag.config.guard.always_tainted)]
    sinks = {name for name, probed in diag.ready_servers.items() if probed.labeller.is_sink}
    external_sinks = {sink for sink in sinks if any(one.server != sink for one in private)}
    egress_tools = [one for one in tools if one.subject.server in external_sinks or _may_send(one)]
    parts = {
        "private data": [one.name for one in private],
        "untrusted content": untrusted,
        "a way to send": _names(egress_tools),
    }
    if missing := [part for part, names in parts.items() if not names]:
        yield PassedCheck(_SUBJECT, f"No tool that was seen gives {' or '.join(missing)}.")
    elif mode is GuardMode.OBSERVE:
        problem = f"It is open in {mode} mode: injected text can have private data sent out."
        fix = f"Switch the guard on:{as_yaml({'guard': {'mode': GuardMode.BALANCED.value}})}"
        yield Advice("warning", "trifecta_open", _SUBJECT, problem + _format_parts(parts), fix)
    else:
        held = "once untrusted text is read, a person decides on what goes to a stranger"
        yield PassedCheck(_SUBJECT, f"It is guarded in {mode} mode: {held}.{_format_parts(parts)}")
        yield from _check_allowances(diag, egress_tools)


def _is_usable(diag: Diagnostics, tool: CatalogEntry) -> bool:
    return not diag.blocks.blocks_subject(tool.subject) and _is_allowed_to_any(diag.config, tool)


def _is_allowed_to_any(config: Config, tool: CatalogEntry) -> bool:
    if config.access is None:
        return True
    subject = tool.subject
    rules = [(r, one) for r in config.access for one in r.patterns if one.server == subject.server]
    is_allowed = any(rule.allows and matches_allow(one, subject) for rule, one in rules)
    for_everybody = [(rule, one) for rule, one in rules if "*" in rule.to and not rule.when]
    return is_allowed and not any(not r.allows and matches_deny(one, subject) for r, one in for_everybody)


def _data_sources(diag: Diagnostics, tools: Sequence[CatalogEntry]) -> Iterator[DataSource]:
    for tool in tools:
        flagged = {DataLabel.UNTRUSTED} if tool.pin.findings else set()
        reads = (tool.labels.reads or frozenset()) | flagged
        yield DataSource(tool.subject.server, str(tool.subject), reads)
    for name, probed in diag.ready_servers.items():
        if any(number for kind, number in probed.health.counts.items() if kind != "tools"):
            reads = probed.labeller.non_tool_labels.reads or frozenset()
            yield DataSource(name, f"the resources or prompts of {name}", reads)


def _may_send(tool: CatalogEntry) -> bool:
    effect = tool.labels.effect
    is_addressed = effect is Effect.ADD and bool(tool.labels.destinations)
    # Such a tool may be a shell, a browser or anything else that was not understood.
    is_unknown = effect is Effect.CHANGE and tool.labels.source is LabelSource.INFERRED
    return effect in OUTWARD_EFFECTS or is_addressed or is_unknown


def _check_allowances(diag: Diagnostics, egress_tools: Sequence[CatalogEntry]) -> Iterator[Advice]:
    """An allowance with no limit lets a tool send anywhere."""
    for allowance in diag.allowances:
        terms = allowance.terms
        opened = [
            one
            for one in egress_tools
            if terms.covers(one.subject.generalized(), {}, ()) and not one.labels.needs_approval
        ]
        if opened and not (terms.folder or terms.values):
            problem = (
                f"It is open for {join_names([allowance.person])}, whose allowance lets these send "
                f"anywhere: {join_names(_names(opened))}."
            )
            fix = f"Run {diag.command('allowances', 'revoke', allowance.id)}."
            yield Advice("warning", "trifecta_allowed", _SUBJECT, problem, fix)


def _names(tools: Sequence[CatalogEntry]) -> list[str]:
    return [str(tool.subject) for tool in tools]


def _format_parts(parts: dict[str, list[str]]) -> str:
    return "".join(f"\n  {part}: {join_names(_interleave_by_server(names))}" for part, names in parts.items())


def _interleave_by_server(names: list[str]) -> list[str]:
    """Each server's first, then each one's second, so that a list that is cut leaves none out."""
    counters: defaultdict[str, count[int]] = defaultdict(count)
    return sorted(names, key=lambda name: next(counters[name.partition("__")[0]]))
