"""Lays out the diagram of which source led to which held call: two columns, with curves between them."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.core.labels import DataLabel
from tidegate.core.wire.codec import Object
from tidegate.security.approvals.store import Approval
from tidegate.security.audit.query import AuditEvent

MAX_COLUMN_NODES = 6


class HeldCallNode(NamedTuple):
    subject: str
    reason: str
    approval: str | None
    """The id to link to. None if the diagram is on that call's own page."""
    sources: Sequence[Object]
    """What was read before it, each as the JSON of a `TaintSource`."""


class FlowDiagram(NamedTuple):
    sources: list[Object]
    calls: Sequence[HeldCallNode]
    curves: list[tuple[str, str]]
    """Each curve's most severe label, and its SVG path on a canvas of 100 by 100."""
    omitted_sources: int


def diagram_for_approvals(approvals: Sequence[Approval], *, is_linked: bool) -> FlowDiagram:
    calls = []
    for approval in approvals[:MAX_COLUMN_NODES]:
        summary = approval.summary
        sources = [source.to_json() for source in summary.sources]
        calls.append(HeldCallNode(summary.subject, summary.reason, approval.id if is_linked else None, sources))
    return _lay_out(calls)


def diagram_for_event(event: AuditEvent) -> FlowDiagram:
    """Draw a held call from its audit record, which outlasts its approval."""
    entry = event.entry
    return _lay_out([HeldCallNode(entry.tool or "", entry.outcome or "", None, event.detail["after"])])


def _most_severe_label(labels: Sequence[str]) -> str:
    return next(label for label in (DataLabel.UNTRUSTED, DataLabel.SECRET, DataLabel.PRIVATE) if label in labels)


def _lay_out(calls: Sequence[HeldCallNode]) -> FlowDiagram:
    by_name = {source["source"]: source for call in reversed(calls) for source in call.sources}
    ranked = sorted(by_name.values(), key=lambda source: DataLabel.UNTRUSTED not in source["reads"])
    sources = [source | {"worst_label": _most_severe_label(source["reads"])} for source in ranked[:MAX_COLUMN_NODES]]
    curves = []
    for left, source in enumerate(sources):
        for right, call in enumerate(calls):
            if any(earlier["source"] == source["source"] for earlier in call.sources):
                start, end = (left + 0.5) * 100 / len(sources), (right + 0.5) * 100 / len(calls)
                path = f"M0,{start:.1f} C50,{start:.1f} 50,{end:.1f} 100,{end:.1f}"
                curves.append((source["worst_label"], path))
    return FlowDiagram(sources, calls, curves[::-1], len(ranked) - len(sources))
