"""A list as its server sent it, with each definition's digest and what the scan makes of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from tidegate import scan
from tidegate.catalog.pins.ordering import with_sorted_lists
from tidegate.scan import Finding
from tidegate.store.pins import View
from tidegate.wire.codec import canonical

INSTRUCTIONS = "instructions"
PINNED_KINDS = ("tools", "prompts", INSTRUCTIONS)


class Sighted(NamedTuple):
    raw: Any
    name: str | None
    """None for what is too broken to be listed."""
    digest: str
    sorted_digest: str
    """The same for definitions that differ only in the order of lists that have none."""
    findings: frozenset[Finding]
    mentions: frozenset[str]

    def is_in(self, locked: Collection[str]) -> bool:
        return self.digest in locked or self.sorted_digest in locked


@dataclass(eq=False)
class Sighting:
    view: View
    raw: Sequence[Any]
    entries: Sequence[Sighted]
    """Once pinned, a definition that was only reordered is replaced by the pinned one."""
    cleared: set[str] = field(default_factory=set)
    """What this list has served stays good, so that an old process outlives an upgrade."""
    former: dict[str, Sighted] = field(default_factory=dict)
    """By digest, the stored definitions that may stand in for changed or reordered ones."""


def sight(view: View, raw: Sequence[Any]) -> Sighting:
    return Sighting(view, raw, [sighted(view.kind, one) for one in raw])


def sighted(kind: str, raw: Any) -> Sighted:
    name = raw.get("name") if type(raw) is dict else None
    is_pinned = kind in PINNED_KINDS
    return Sighted(
        raw,
        name if type(name) is str and name else None,
        digest_of(raw) if is_pinned else "",
        digest_of(with_sorted_lists(raw)) if is_pinned else "",
        scan.scan_definition(raw),
        scan.mentions_in(raw) if is_pinned else frozenset(),
    )


def digest_of(definition: Any) -> str:
    return f"sha256:{sha256(canonical(definition)).hexdigest()}"


def as_definition(instructions: str) -> dict[str, str]:
    """Even empty ones are pinned, or they could be filled in later."""
    return {"name": INSTRUCTIONS, "description": instructions}
