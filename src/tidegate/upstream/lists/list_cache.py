"""The lists that a fresh instance of a server gave, so that a caller who only lists needs no instance."""

from tidegate.catalog.builder import CatalogBuilder
from tidegate.catalog.catalog import Catalog
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.observed import ObservedList
from tidegate.core.call import ClientTraits
from tidegate.upstream.lists.fetcher import ListFetcher

EMPTY_CATALOG = Catalog()


class ListCache:
    """The last catalog of each kind, for each kind of client. It outlives the instances."""

    def __init__(self, catalog_builder: CatalogBuilder) -> None:
        self._catalog_builder = catalog_builder
        self._catalogs: dict[tuple[ClientTraits, ListKind], Catalog] = {}
        self._sources: dict[tuple[ClientTraits, ListKind], tuple[ObservedList, bool]] = {}

    @property
    def has_mentions(self) -> bool:
        """Whether a description mentions a tool, so that other servers' tools can affect how it is served."""
        observed_lists = (observed for observed, _ in self._sources.values())
        return any(definition.mentions for observed in observed_lists for definition in observed.entries)

    def get(self, traits: ClientTraits, kind: ListKind) -> Catalog | None:
        return self._catalogs.get((traits, kind))

    def first(self, kind: ListKind) -> Catalog:
        """Return the catalog of the first kind of client that had one, or an empty catalog."""
        return next((catalog for key, catalog in self._catalogs.items() if key[1] is kind), EMPTY_CATALOG)

    def put(self, traits: ClientTraits, fetcher: ListFetcher) -> bool:
        """Store a fetcher's catalog, and return whether it replaced a different one."""
        assert fetcher.catalog and fetcher.observed
        key = traits._replace(capabilities=fetcher.capabilities), fetcher.kind
        before = self._catalogs.get(key, fetcher.catalog)
        self._catalogs[key], self._sources[key] = fetcher.catalog, (fetcher.observed, fetcher.reads_headers)
        return before.pinned_list != fetcher.catalog.pinned_list

    def add(self, traits: ClientTraits, kind: ListKind, observed: ObservedList, *, reads_headers: bool) -> None:
        """Store a list that no instance has."""
        self._sources[traits, kind] = observed, reads_headers
        self._catalogs[traits, kind] = self._catalog_builder.build(observed, reads_headers=reads_headers)

    def rebuild(self) -> set[ListKind]:
        """Build every catalog again under the current config and pins, and return the kinds that changed."""
        before = self._catalogs
        self._catalogs = {
            key: self._catalog_builder.build(observed, reads_headers=reads_headers)
            for key, (observed, reads_headers) in self._sources.items()
        }
        return {key[1] for key, catalog in self._catalogs.items() if catalog is not before[key]}
