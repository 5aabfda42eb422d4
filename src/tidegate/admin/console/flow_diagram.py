"""Lays out the diagram of the sources that led to a held call, with a curve from each."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.core.labels import DataLabel
from tidegate.core.wire.codec import Object
from tidegate.security.approvals.store import Approval
from tidegate.security.audit.query import AuditEvent

MAX_SOURCES = 6


class FlowDiagram(NamedTuple):
    sources: list[Object]
    """What was read before the call, each as the JSON of a `TaintSource`."""
    subject: str
    curves: list[tuple[str, str]]
    """Each curve's most severe label, and its SVG path on a canvas of 100 by 100."""
    omitted_sources: int


def diagram_for_approval(approval: Approval) -> FlowDiagram:
    return _lay_out(approval.summary.subject, [source.to_json() for source in approval.summary.sources])


def diagram_for_event(event: AuditEvent) -> FlowDiagram:
    """Draw a held call from its audit record, which outlasts its approval."""
    return _lay_out(event.entry.tool or "", event.detail["after"])


def _most_severe_label(labels: Sequence[str]) -> str:
    return next(label for label in (DataLabel.UNTRUSTED, DataLabel.SECRET, DataLabel.PRIVATE) if label in labels)


def _lay_out(subject: str, read: Sequence[Object]) -> FlowDiagram:
    ranked = sorted(read, key=lambda source: DataLabel.UNTRUSTED not in source["reads"])
    sources = [source | {"worst_label": _most_severe_label(source["reads"])} for source in ranked[:MAX_SOURCES]]
    curves = []
    for position, source in enumerate(sources):
        start = (position + 0.5) * 100 / len(sources)
        curves.append((source["worst_label"], f"M0,{start:.1f} C50,{start:.1f} 50,50 100,50"))
    return FlowDiagram(sources, subject, curves[::-1], len(ranked) - len(sources))
