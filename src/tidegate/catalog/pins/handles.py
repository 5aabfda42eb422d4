"""The words by which a description could name each server's tools."""

from collections.abc import Collection, Iterable

from tidegate import scan
from tidegate.catalog.pins.rules import MAX_NAMES
from tidegate.catalog.pins.sighting import Sighted
from tidegate.scan import Finding
from tidegate.scan.mentions import spelling_of, spellings_of
from tidegate.store.pins import Pinned


class Handles:
    def __init__(self) -> None:
        self._owners: dict[str, set[str]] = {}
        self._known: dict[str, set[str]] = {}
        self._listed: dict[str, set[str]] = {}
        self._spellings: dict[str, set[str]] = {}

    def learn(self, server: str, pinned: Pinned) -> bool:
        """Says whether any tool was new."""
        lists = [record for view, record in pinned.records.items() if view.kind == "tools"]
        self.learn_own(server, (name for record in lists for part in record for name in part))
        known = self._known.setdefault(server, set())
        new = {name for record in lists for name in record.accepted} - known
        known |= new
        for handle in (handle for name in new for handle in scan.handles_of(server, name)):
            self._owners.setdefault(handle, set()).add(server)
        return bool(new)

    def learn_own(self, server: str, tools: Iterable[str]) -> None:
        """A server may talk about any tool that it lists, be it hidden or not yet accepted."""
        listed = self._listed.setdefault(server, set())
        for name in set(tools) - listed if len(listed) < MAX_NAMES else ():
            listed.add(name)
            self._spellings.setdefault(server, set()).update(spellings_of(server, name))

    def findings_of(self, server: str, served: Collection[str], one: Sighted) -> frozenset[Finding]:
        """The scan's, and whether it talks about a tool that only another of these servers has."""
        own = self._spellings.get(server, ())
        for mention in one.mentions:
            is_served = any(owner in served for owner in self._owners.get(mention, ()))
            if is_served and spelling_of(mention) not in own:
                return one.findings | {Finding.OTHER_TOOL}
        return one.findings
