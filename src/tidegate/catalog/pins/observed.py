"""A list as its server sent it, with the digest and the scan findings of each definition."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from tidegate.catalog.pins.canonical_order import with_sorted_lists
from tidegate.catalog.pins.queries import MAX_NAMES, PinKey, ServerPins
from tidegate.core.wire.codec import canonical
from tidegate.security import scan
from tidegate.security.scan import ScanFinding
from tidegate.security.scan.mentions import canonical_mention, own_tool_mentions

INSTRUCTIONS = "instructions"
PINNED_KINDS = ("tools", "prompts", INSTRUCTIONS)


class ObservedDefinition(NamedTuple):
    """One definition as received, digested and scanned. Kinds that are not pinned have empty digests."""

    raw: Any
    name: str | None
    """None if the definition is too broken to be listed."""
    digest: str
    sorted_digest: str
    """A digest that is equal for definitions that differ only in the order of unordered lists."""
    findings: frozenset[ScanFinding]
    mentions: frozenset[str]
    """The words in its prose that could name another tool."""

    def is_locked_by(self, locked: Collection[str]) -> bool:
        return self.digest in locked or self.sorted_digest in locked


@dataclass(eq=False)
class ObservedList:
    """One list as one instance of a server sent it, with the state that pinning it has gathered."""

    pin_key: PinKey
    raw: Sequence[Any]
    entries: Sequence[ObservedDefinition]
    """Pinning replaces a definition that was only reordered with the pinned one."""
    served_digests: set[str] = field(default_factory=set)
    """The digests that this list has served. They stay valid, so an old process keeps working after an upgrade."""
    stored_definitions: dict[str, ObservedDefinition] = field(default_factory=dict)
    """By digest, the stored definitions that may stand in for changed or reordered ones."""


def observe_list(pin_key: PinKey, raw: Sequence[Any]) -> ObservedList:
    """Digest and scan every definition. This is slow for a long list, so call it in a thread."""
    return ObservedList(pin_key, raw, [observe_definition(pin_key.kind, definition) for definition in raw])


def observe_definition(kind: str, raw: Any) -> ObservedDefinition:
    name = raw.get("name") if type(raw) is dict else None
    is_pinned = kind in PINNED_KINDS
    return ObservedDefinition(
        raw,
        name if type(name) is str and name else None,
        digest_of(raw) if is_pinned else "",
        digest_of(with_sorted_lists(raw)) if is_pinned else "",
        scan.scan_definition(raw),
        scan.find_mentions(raw) if is_pinned else frozenset(),
    )


def digest_of(definition: Any) -> str:
    return f"sha256:{sha256(canonical(definition)).hexdigest()}"


def instructions_definition(instructions: str) -> dict[str, str]:
    """Wrap a server's instructions as a definition. Even empty ones are pinned, or they could be filled in later."""
    return {"name": INSTRUCTIONS, "description": instructions}


class ToolMentionIndex:
    """Maps the words that could name a tool to the servers that have it, to flag a definition that names another's."""

    def __init__(self) -> None:
        self._owners: dict[str, set[str]] = {}
        self._accepted: dict[str, set[str]] = {}
        self._listed: dict[str, set[str]] = {}
        self._spellings: dict[str, set[str]] = {}

    def add_pins(self, server: str, pinned: ServerPins) -> bool:
        """Index a server's pinned tools, and return whether any accepted tool was new."""
        lists = [pin_state for pin_key, pin_state in pinned.states.items() if pin_key.kind == "tools"]
        self.add_listed_tools(server, (name for pin_state in lists for part in pin_state for name in part))
        known = self._accepted.setdefault(server, set())
        new = {name for pin_state in lists for name in pin_state.accepted} - known
        known |= new
        for mention in (mention for name in new for mention in scan.tool_mentions(server, name)):
            self._owners.setdefault(mention, set()).add(server)
        return bool(new)

    def add_listed_tools(self, server: str, tools: Iterable[str]) -> None:
        """Record tools that a server may mention freely: all that it lists, even if hidden or not yet accepted."""
        listed = self._listed.setdefault(server, set())
        for name in set(tools) - listed if len(listed) < MAX_NAMES else ():
            listed.add(name)
            self._spellings.setdefault(server, set()).update(own_tool_mentions(server, name))

    def findings_of(
        self, server: str, served: Collection[str], definition: ObservedDefinition
    ) -> frozenset[ScanFinding]:
        """Return the scan's findings, plus `OTHER_TOOL` if it names a tool that only another served server has."""
        own = self._spellings.get(server, ())
        for mention in definition.mentions:
            is_served = any(owner in served for owner in self._owners.get(mention, ()))
            if is_served and canonical_mention(mention) not in own:
                return definition.findings | {ScanFinding.OTHER_TOOL}
        return definition.findings
