"""One list of one server, repaired and named, ready to be served from memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from tidegate.catalog import naming, narrow, uris
from tidegate.catalog.arguments import ArgumentChecker, LenientChecker
from tidegate.catalog.definitions import REPAIR, Withheld
from tidegate.catalog.kinds import Kind
from tidegate.catalog.labels import Labeller
from tidegate.catalog.mirrors import InvalidMirror, mirrors_of, with_only
from tidegate.catalog.pins.rules import Entry, Listing
from tidegate.catalog.renaming import Renaming, renaming_of
from tidegate.catalog.size import tokens_of
from tidegate.config.model import Narrowing, ServerConfig, ToolConfig
from tidegate.core.labels import NO_LABELS, Labels
from tidegate.core.subject import Subject
from tidegate.core.text import printable, shortened
from tidegate.core.verdict import warning
from tidegate.outbound.filters import FilterChain, Outbound
from tidegate.wire.codec import Object
from tidegate.wire.results import strip_claims
from tidegate.wire.routing import Mirrors

log = logging.getLogger(__name__)

_UNCONFIGURED = ToolConfig()
_UNPINNED = Entry(None)
_REMEMBERED = 4


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    """The name, URI or template by which its server knows it."""
    subject: Subject
    public_name: str
    definition: Object
    """As listed on its server's own endpoint."""
    public_definition: Object
    """As listed among everyone else's."""
    repairs: tuple[str, ...] = ()
    checker: ArgumentChecker | None = None
    mirrors: Mirrors = field(default_factory=dict)
    task_support: str | None = None
    """`optional` or `required`, where a legacy server will run the tool as a task."""
    narrowing: Narrowing | None = None
    source: "Item | None" = None
    """The tool that a narrow one calls."""
    labels: Labels = NO_LABELS
    pin: Entry = _UNPINNED
    tokens: int = 0
    """What a tool costs in a prompt, roughly."""
    renaming: Renaming | None = None
    """Where a tool's properties or choices are not listed as its server has them."""

    @property
    def own_schema(self) -> Object:
        """A tool's input schema with the names that the guards and the config use."""
        return self.renaming.schema if self.renaming else self.definition["inputSchema"]


@dataclass(frozen=True, slots=True)
class Shelf:
    listing: Listing | None = None
    by_name: Mapping[str, Item] = field(default_factory=dict)
    by_public_name: Mapping[str, Item] = field(default_factory=dict)
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Why each item that is not listed is not."""
    unmatched: Mapping[str, str | None] = field(default_factory=dict)
    """Tools that the config names and the list does not, each with the nearest that it has."""
    flagged: Sequence[Item] = ()
    changed: Sequence[Item] = ()
    edition: int = 0
    """The same for shelves of one server and config that hold the same tools."""


def uri_label(server: ServerConfig) -> str:
    return naming.label(server.prefix) if server.prefix else ""


@dataclass(frozen=True)
class Shelver:
    server: ServerConfig
    labeller: Labeller
    chain: FilterChain
    max_name: int
    reads_headers: bool
    """Whether the server expects `Mcp-Param-*` headers, and so refuses a call without them."""
    _recent: dict[Kind, list[Shelf]] = field(default_factory=dict)

    def shelve(self, kind: Kind, listing: Listing) -> Shelf:
        """Most instances of a server list the same, and then share one shelf."""
        recent = self._recent.get(kind, [])
        same = (one for one in recent if one.listing == listing)
        shelf = next(same, None) or self._fill(kind, listing, recent)
        self._recent[kind] = [shelf, *(one for one in recent if one is not shelf)][:_REMEMBERED]
        return shelf

    def _fill(self, kind: Kind, listing: Listing, recent: Sequence[Shelf]) -> Shelf:
        items: dict[str, Item] = {}
        withheld = {printable(shortened(name, 80)): why for name, why in listing.withheld.items()}
        sources = {tool.narrowing.source for tool in self.server.tools.values() if tool.narrowing}
        earlier = {
            item.pin.digest: item
            for shelf in recent
            for item in shelf.by_name.values()
            if item.pin.digest and not item.narrowing
        }
        for position, entry in enumerate(listing.entries, 1):
            name = entry.raw.get(kind.key) if isinstance(entry.raw, dict) else None
            is_tool = kind is Kind.TOOLS and isinstance(name, str)
            if is_tool and self.server.hides(str(name)) and name not in sources:
                continue
            try:
                item = earlier.get(entry.digest)
                item = item if item and item.pin == entry else self._item(kind, entry)
                if item.name in items:
                    raise Withheld("an earlier one has the same name")
                items[item.name] = item
            except Exception as fault:
                if not isinstance(fault, Withheld):
                    log.exception("A definition from %s could not be read.", self.server.name)
                label = shortened(name, 80) if isinstance(name, str) and name else f"#{position}"
                withheld[printable(label)] = printable(str(fault))
        if kind is Kind.TOOLS:
            items = self._as_configured(items)
        aliases = self._aliases() if kind is Kind.TOOLS else {}
        public: dict[str, Item] = {}
        for item in items.values():
            # An alias keeps its meaning, whatever the server comes to list under that name.
            if aliases.get(item.public_name, item.name) == item.name:
                public.setdefault(item.public_name, item)
        unmatched = self._unmatched(listing) if kind is Kind.TOOLS else {}
        flagged = [item for item in items.values() if item.pin.findings]
        changed = [item for item in items.values() if item.pin.has_changed]
        edition = hash(tuple((name, item.pin.digest) for name, item in public.items()))
        return Shelf(listing, items, public, withheld, unmatched, flagged, changed, edition)

    def _unmatched(self, listing: Listing) -> dict[str, str | None]:
        """A mistyped `hide` hides nothing."""
        names = [str(one.raw.get("name")) for one in listing.entries if isinstance(one.raw, dict)]
        names += listing.withheld
        named = {
            t.narrowing.source if t.narrowing else name for name, t in self.server.tools.items()
        }
        return {
            name: next(iter(get_close_matches(name, names, n=1)), None)
            for name in named - set(names)
        }

    def _aliases(self) -> dict[str, str]:
        return {tool.alias: name for name, tool in self.server.tools.items() if tool.alias}

    def _as_configured(self, own: dict[str, Item]) -> dict[str, Item]:
        """With the narrow tools, each of which takes the place of any that has its name."""
        tools = dict(own)
        for name, tool in self.server.tools.items():
            if tool.narrowing:
                tools.pop(name, None)
                if source := own.get(tool.narrowing.source):
                    tools[name] = self._narrow(name, tool.narrowing, source)
        return {name: item for name, item in tools.items() if not self.server.hides(name)}

    def _narrow(self, name: str, narrowing: Narrowing, source: Item) -> Item:
        definition = narrow.definition_of(name, narrowing, source.definition)
        item = self._item(Kind.TOOLS, source.pin._replace(raw=definition))
        return replace(
            item,
            subject=item.subject._replace(source=source.name),
            checker=narrow.StrictChecker(
                narrowing.schema, item.renaming.names if item.renaming else {}
            ),
            narrowing=narrowing,
            source=source,
            labels=self.labeller.own(name).over(source.labels),
        )

    def _item(self, kind: Kind, entry: Entry) -> Item:
        repaired = REPAIR[kind](entry.raw)
        name = repaired.definition[kind.key]
        renaming = renaming_of(repaired.definition["inputSchema"]) if kind is Kind.TOOLS else None
        if renaming:
            repaired.definition["inputSchema"] = renaming.listed_schema()
        definition = self.chain.filtered(Outbound.DEFINITION, repaired.definition)
        if definition[kind.key] != name:
            raise Withheld(f"its {kind.key} has invisible characters, or a secret")
        strip_claims(definition)
        if entry.findings:
            definition["_meta"] = definition.get("_meta", {}) | warning(entry.findings)
        if kind is Kind.TOOLS:
            return self._tool(name, definition, repaired.repairs, entry, renaming)
        if kind is Kind.PROMPTS:
            public = naming.public_name(self.server.prefix, name, self.max_name)
        else:
            public = uris.public_uri(uri_label(self.server), name)
        subject, shown = Subject(self.server.name, kind.subject, name), {kind.key: public}
        item = Item(name, subject, public, definition, definition | shown, repaired.repairs)
        return replace(item, labels=self.labeller.of_the_rest, pin=entry)

    def _tool(
        self,
        name: str,
        tool: Object,
        repairs: tuple[str, ...],
        entry: Entry,
        renaming: Renaming | None,
    ) -> Item:
        own_schema = entry.raw.get("inputSchema")
        try:
            mirrors = mirrors_of(own_schema)
        except InvalidMirror as fault:
            if self.reads_headers:
                raise Withheld(str(fault)) from None
            mirrors, repairs = {}, (*repairs, f"removed header annotations: {fault}")
        names = renaming.names if renaming else {}
        listed = {
            key: tuple(names.get(step, step) for step in path) for key, path in mirrors.items()
        }
        tool = tool | {"inputSchema": with_only(listed, tool["inputSchema"])}
        execution = tool.get("execution")
        support = execution.get("taskSupport") if isinstance(execution, dict) else None
        if support == "required":  # Not of our callers: the gateway follows the task for them.
            tool["execution"] = tool["execution"] | {"taskSupport": "optional"}
        configured = self.server.tools.get(name, _UNCONFIGURED)
        if configured.description is not None:
            tool["description"] = configured.description
        subject = Subject(self.server.name, "tool", name)
        public = configured.alias or naming.public_name(self.server.prefix, name, self.max_name)
        public_tool = uris.with_public_app_uri(uri_label(self.server), tool | {"name": public})
        checker = LenientChecker(own_schema, names)
        support = support if support in ("optional", "required") else None
        item = Item(name, subject, public, tool, public_tool, repairs, checker, mirrors, support)
        item = replace(item, renaming=renaming)
        tool = tool | {"inputSchema": item.own_schema}
        labels = self.labeller.of_tool(name, tool)
        return replace(item, labels=labels, pin=entry, tokens=tokens_of(public_tool))
