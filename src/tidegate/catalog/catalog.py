"""One list of one server, repaired and named, ready to be served from memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from tidegate.catalog import narrow, public_names, uris
from tidegate.catalog.arguments import ArgumentChecker, LenientChecker
from tidegate.catalog.definitions import REPAIR_BY_KIND, DefinitionWithheld, estimate_tokens
from tidegate.catalog.header_params import InvalidHeaderParam, header_params_of, keep_header_annotations
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.labels import Labeller
from tidegate.catalog.pins.rules import PinnedDefinition, PinnedList
from tidegate.catalog.renamed_arguments import ArgumentRenaming, renaming_of
from tidegate.config.narrow import NarrowToolConfig
from tidegate.config.servers import ServerConfig
from tidegate.config.tools import ToolConfig
from tidegate.core.call import Subject
from tidegate.core.labels import NO_LABELS, Labels
from tidegate.core.text import printable, shorten
from tidegate.core.verdict import warning_meta
from tidegate.core.wire.codec import Object
from tidegate.core.wire.results import strip_claims
from tidegate.core.wire.routing import Mirrors
from tidegate.security.filters.chain import FilterChain
from tidegate.security.filters.message import Outbound

log = logging.getLogger(__name__)

_DEFAULT_TOOL_CONFIG = ToolConfig()
_UNPINNED = PinnedDefinition(None)
_MAX_CACHED_CATALOGS = 4


@dataclass(frozen=True, slots=True)
class CatalogEntry:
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
    narrowing: NarrowToolConfig | None = None
    source: "CatalogEntry | None" = None
    """The tool that a narrow one calls."""
    labels: Labels = NO_LABELS
    pin: PinnedDefinition = _UNPINNED
    tokens: int = 0
    """What a tool costs in a prompt, roughly."""
    renaming: ArgumentRenaming | None = None
    """Where a tool's properties or choices are not listed as its server has them."""

    @property
    def upstream_schema(self) -> Object:
        """A tool's input schema with the names that the guards and the config use."""
        return self.renaming.schema if self.renaming else self.definition["inputSchema"]


@dataclass(frozen=True, slots=True)
class Catalog:
    pinned_list: PinnedList | None = None
    by_name: Mapping[str, CatalogEntry] = field(default_factory=dict)
    by_public_name: Mapping[str, CatalogEntry] = field(default_factory=dict)
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Why each item that is not listed is not."""
    unmatched_tools: Mapping[str, str | None] = field(default_factory=dict)
    """Tools that the config names and the list does not, each with the nearest that it has."""
    flagged: Sequence[CatalogEntry] = ()
    changed: Sequence[CatalogEntry] = ()
    fingerprint: int = 0
    """The same for shelves of one server and config that hold the same tools."""


def uri_label(server: ServerConfig) -> str:
    return public_names.prefix_label(server.prefix) if server.prefix else ""


@dataclass(frozen=True)
class CatalogFactory:
    server: ServerConfig
    labeller: Labeller
    chain: FilterChain
    max_name: int
    reads_headers: bool
    """Whether the server expects `Mcp-Param-*` headers, and so refuses a call without them."""
    _recent: dict[ListKind, list[Catalog]] = field(default_factory=dict)

    def get_or_build(self, kind: ListKind, pinned_list: PinnedList) -> Catalog:
        """Most instances of a server list the same, and then share one shelf."""
        recent = self._recent.get(kind, [])
        same = (cached for cached in recent if cached.pinned_list == pinned_list)
        catalog = next(same, None) or self._build(kind, pinned_list, recent)
        self._recent[kind] = [catalog, *(cached for cached in recent if cached is not catalog)][:_MAX_CACHED_CATALOGS]
        return catalog

    def _build(self, kind: ListKind, pinned_list: PinnedList, recent: Sequence[Catalog]) -> Catalog:
        items: dict[str, CatalogEntry] = {}
        withheld = {printable(shorten(name, 80)): reason for name, reason in pinned_list.withheld.items()}
        sources = {tool.narrowing.source for tool in self.server.tools.values() if tool.narrowing}
        reusable = {
            item.pin.digest: item
            for catalog in recent
            for item in catalog.by_name.values()
            if item.pin.digest and not item.narrowing
        }
        for position, entry in enumerate(pinned_list.entries, 1):
            name = entry.raw.get(kind.id_field) if isinstance(entry.raw, dict) else None
            is_tool = kind is ListKind.TOOLS and isinstance(name, str)
            if is_tool and self.server.hides(str(name)) and name not in sources:
                continue
            try:
                item = reusable.get(entry.digest)
                item = item if item and item.pin == entry else self._build_entry(kind, entry)
                if item.name in items:
                    raise DefinitionWithheld("an earlier one has the same name")
                items[item.name] = item
            except Exception as error:
                if not isinstance(error, DefinitionWithheld):
                    log.exception("A definition from %s could not be read.", self.server.name)
                label = shorten(name, 80) if isinstance(name, str) and name else f"#{position}"
                withheld[printable(label)] = printable(str(error))
        if kind is ListKind.TOOLS:
            items = self._apply_tool_config(items)
        aliases = self._aliases() if kind is ListKind.TOOLS else {}
        public: dict[str, CatalogEntry] = {}
        for item in items.values():
            # An alias keeps its meaning, whatever the server comes to list under that name.
            if aliases.get(item.public_name, item.name) == item.name:
                public.setdefault(item.public_name, item)
        unmatched = self._find_unmatched_tools(pinned_list) if kind is ListKind.TOOLS else {}
        flagged = [item for item in items.values() if item.pin.findings]
        changed = [item for item in items.values() if item.pin.has_changed]
        fingerprint = hash(tuple((name, item.pin.digest) for name, item in public.items()))
        return Catalog(pinned_list, items, public, withheld, unmatched, flagged, changed, fingerprint)

    def _find_unmatched_tools(self, pinned_list: PinnedList) -> dict[str, str | None]:
        """A mistyped `hide` hides nothing."""
        names = [str(entry.raw.get("name")) for entry in pinned_list.entries if isinstance(entry.raw, dict)]
        names += pinned_list.withheld
        configured = {t.narrowing.source if t.narrowing else name for name, t in self.server.tools.items()}
        return {name: next(iter(get_close_matches(name, names, n=1)), None) for name in configured - set(names)}

    def _aliases(self) -> dict[str, str]:
        return {tool.alias: name for name, tool in self.server.tools.items() if tool.alias}

    def _apply_tool_config(self, upstream_tools: dict[str, CatalogEntry]) -> dict[str, CatalogEntry]:
        """With the narrow tools, each of which takes the place of any that has its name."""
        tools = dict(upstream_tools)
        for name, tool in self.server.tools.items():
            if tool.narrowing:
                tools.pop(name, None)
                if source := upstream_tools.get(tool.narrowing.source):
                    tools[name] = self._build_narrow_tool(name, tool.narrowing, source)
        return {name: item for name, item in tools.items() if not self.server.hides(name)}

    def _build_narrow_tool(self, name: str, narrowing: NarrowToolConfig, source: CatalogEntry) -> CatalogEntry:
        definition = narrow.build_definition(name, narrowing, source.definition)
        item = self._build_entry(ListKind.TOOLS, source.pin._replace(raw=definition))
        return replace(
            item,
            subject=item.subject._replace(source=source.name),
            checker=narrow.StrictChecker(narrowing.schema, item.renaming.listed_names if item.renaming else {}),
            narrowing=narrowing,
            source=source,
            labels=self.labeller.configured_for(name).with_defaults(source.labels),
        )

    def _build_entry(self, kind: ListKind, entry: PinnedDefinition) -> CatalogEntry:
        repaired = REPAIR_BY_KIND[kind](entry.raw)
        name = repaired.definition[kind.id_field]
        renaming = renaming_of(repaired.definition["inputSchema"]) if kind is ListKind.TOOLS else None
        if renaming:
            repaired.definition["inputSchema"] = renaming.listed_schema()
        definition = self.chain.apply(Outbound.DEFINITION, repaired.definition)
        if definition[kind.id_field] != name:
            raise DefinitionWithheld(f"its {kind.id_field} has invisible characters, or a secret")
        strip_claims(definition)
        if entry.findings:
            definition["_meta"] = definition.get("_meta", {}) | warning_meta(entry.findings)
        if kind is ListKind.TOOLS:
            return self._build_tool(name, definition, repaired.repairs, entry, renaming)
        if kind is ListKind.PROMPTS:
            public = public_names.public_name(self.server.prefix, name, self.max_name)
        else:
            public = uris.public_uri(uri_label(self.server), name)
        subject, shown = Subject(self.server.name, kind.subject_kind, name), {kind.id_field: public}
        item = CatalogEntry(name, subject, public, definition, definition | shown, repaired.repairs)
        return replace(item, labels=self.labeller.non_tool_labels, pin=entry)

    def _build_tool(
        self,
        name: str,
        tool: Object,
        repairs: tuple[str, ...],
        entry: PinnedDefinition,
        renaming: ArgumentRenaming | None,
    ) -> CatalogEntry:
        raw_schema = entry.raw.get("inputSchema")
        try:
            mirrors = header_params_of(raw_schema)
        except InvalidHeaderParam as error:
            if self.reads_headers:
                raise DefinitionWithheld(str(error)) from None
            mirrors, repairs = {}, (*repairs, f"removed header annotations: {error}")
        names = renaming.listed_names if renaming else {}
        listed = {key: tuple(names.get(step, step) for step in path) for key, path in mirrors.items()}
        tool = tool | {"inputSchema": keep_header_annotations(listed, tool["inputSchema"])}
        execution = tool.get("execution")
        support = execution.get("taskSupport") if isinstance(execution, dict) else None
        if support == "required":  # Not of our callers: the gateway follows the task for them.
            tool["execution"] = tool["execution"] | {"taskSupport": "optional"}
        configured = self.server.tools.get(name, _DEFAULT_TOOL_CONFIG)
        if configured.description is not None:
            tool["description"] = configured.description
        subject = Subject(self.server.name, "tool", name)
        public = configured.alias or public_names.public_name(self.server.prefix, name, self.max_name)
        public_tool = uris.with_public_app_uri(uri_label(self.server), tool | {"name": public})
        checker = LenientChecker(raw_schema, names)
        support = support if support in ("optional", "required") else None
        item = CatalogEntry(name, subject, public, tool, public_tool, repairs, checker, mirrors, support)
        item = replace(item, renaming=renaming)
        tool = tool | {"inputSchema": item.upstream_schema}
        labels = self.labeller.for_tool(name, tool)
        return replace(item, labels=labels, pin=entry, tokens=estimate_tokens(public_tool))
