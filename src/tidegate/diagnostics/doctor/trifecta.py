"""Checks for the lethal trifecta: private data, untrusted content and a way to send, with no approval between."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tidegate.catalog.catalog import CatalogEntry
from tidegate.config import Config
from tidegate.config.guard import GuardMode
from tidegate.core.advice import Advice
from tidegate.core.labels import OUTWARD_EFFECTS, DataLabel, Effect, LabelSource
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, as_yaml, join_names
from tidegate.security.guards.patterns import matches_allow, matches_deny

_SUBJECT = "lethal trifecta"
_APP_OWN_READS = "whatever an AI app reads by itself"


class DataSource(NamedTuple):
    """A tool, or a server's resources and prompts, with the kinds of data that it returns."""

    server: str
    name: str
    reads: frozenset[DataLabel]


def check_trifecta(diag: Diagnostics) -> Iterator[CheckResult]:
    if not diag.ready_servers:
        return
    mode = diag.config.guard.mode
    tools = [tool for probed in diag.ready_servers.values() for tool in probed.tools if _is_usable(diag, tool)]
    sources = list(_data_sources(diag, tools))
    private = [source for source in sources if source.reads & {DataLabel.PRIVATE, DataLabel.SECRET}]
    untrusted = [source.name for source in sources if DataLabel.UNTRUSTED in source.reads]
    untrusted = [_APP_OWN_READS, *untrusted, *sorted(diag.config.guard.always_tainted)]
    sinks = {name for name, probed in diag.ready_servers.items() if probed.labeller.is_sink}
    external_sinks = {sink for sink in sinks if any(source.server != sink for source in private)}
    egress_tools = [tool for tool in tools if tool.subject.server in external_sinks or _may_send(tool)]
    parts = {
        "private data": [source.name for source in private],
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
    return not diag.blocks.blocks_subject(tool.subject) and _is_allowed_to_anyone(diag.config, tool)


def _is_allowed_to_anyone(config: Config, tool: CatalogEntry) -> bool:
    """Whether some `access` rule allows the tool, and no unconditional rule denies it to everybody."""
    if config.access is None:
        return True
    subject = tool.subject
    rules = [(rule, pattern) for rule in config.access for pattern in rule.patterns if pattern.server == subject.server]
    is_allowed = any(rule.allows and matches_allow(pattern, subject) for rule, pattern in rules)
    for_everybody = [(rule, pattern) for rule, pattern in rules if "*" in rule.to and not rule.when]
    return is_allowed and not any(not rule.allows and matches_deny(pattern, subject) for rule, pattern in for_everybody)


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
    # An inferred `change` may be a shell, a browser or any other tool that the labeller did not recognise.
    is_unknown = effect is Effect.CHANGE and tool.labels.source is LabelSource.INFERRED
    return effect in OUTWARD_EFFECTS or is_addressed or is_unknown


def _check_allowances(diag: Diagnostics, egress_tools: Sequence[CatalogEntry]) -> Iterator[Advice]:
    """Warn of each allowance that has no limit on its arguments, and so lets a tool send anywhere."""
    for allowance in diag.allowances:
        terms = allowance.terms
        covered = (tool for tool in egress_tools if str(tool.subject) == terms.subject)
        opened = [tool for tool in covered if not tool.labels.needs_approval]
        if opened and terms.is_unlimited:
            person, tools = join_names([allowance.person]), join_names(_names(opened))
            problem = f"It is open for {person}, whose allowance lets these send anywhere: {tools}."
            fix = f"Run {diag.command('allowances', 'revoke', allowance.id)}."
            yield Advice("warning", "trifecta_allowed", _SUBJECT, problem, fix)


def _names(tools: Sequence[CatalogEntry]) -> list[str]:
    return [str(tool.subject) for tool in tools]


def _format_parts(parts: dict[str, list[str]]) -> str:
    return "".join(f"\n  {part}: {join_names(_interleave_by_server(names))}" for part, names in parts.items())


def _interleave_by_server(names: list[str]) -> list[str]:
    """Order names round-robin by server, so that a truncated list still shows as many servers as it can."""
    counters: defaultdict[str, count[int]] = defaultdict(count)
    return sorted(names, key=lambda name: next(counters[name.partition("__")[0]]))
