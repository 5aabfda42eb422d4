"""The words by which a description could name each server's tools."""

from collections.abc import Collection, Iterable

from tidegate.catalog.pins.observed import ObservedDefinition
from tidegate.catalog.pins.queries import ServerPins
from tidegate.catalog.pins.rules import MAX_NAMES
from tidegate.security import scan
from tidegate.security.scan import ScanFinding
from tidegate.security.scan.mentions import canonical_mention, own_tool_mentions


class ToolMentionIndex:
    def __init__(self) -> None:
        self._owners: dict[str, set[str]] = {}
        self._accepted: dict[str, set[str]] = {}
        self._listed: dict[str, set[str]] = {}
        self._spellings: dict[str, set[str]] = {}

    def add_pins(self, server: str, pinned: ServerPins) -> bool:
        """Says whether any tool was new."""
        lists = [pin_state for pin_key, pin_state in pinned.states.items() if pin_key.kind == "tools"]
        self.add_listed_tools(server, (name for pin_state in lists for part in pin_state for name in part))
        known = self._accepted.setdefault(server, set())
        new = {name for pin_state in lists for name in pin_state.accepted} - known
        known |= new
        for handle in (handle for name in new for handle in scan.tool_mentions(server, name)):
            self._owners.setdefault(handle, set()).add(server)
        return bool(new)

    def add_listed_tools(self, server: str, tools: Iterable[str]) -> None:
        """A server may talk about any tool that it lists, be it hidden or not yet accepted."""
        listed = self._listed.setdefault(server, set())
        for name in set(tools) - listed if len(listed) < MAX_NAMES else ():
            listed.add(name)
            self._spellings.setdefault(server, set()).update(own_tool_mentions(server, name))

    def findings_of(
        self, server: str, served: Collection[str], definition: ObservedDefinition
    ) -> frozenset[ScanFinding]:
        """The scan's, and whether it talks about a tool that only another of these servers has."""
        own = self._spellings.get(server, ())
        for mention in definition.mentions:
            is_served = any(owner in served for owner in self._owners.get(mention, ()))
            if is_served and canonical_mention(mention) not in own:
                return definition.findings | {ScanFinding.OTHER_TOOL}
        return definition.findings
