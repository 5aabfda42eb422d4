"""The report on a server that operators see. Callers see none of it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import zip_longest
from typing import Literal, NamedTuple

from tidegate.catalog.catalog import Catalog
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.pins.rules import AwaitsReview, PinnedDefinition
from tidegate.config.servers import ServerConfig
from tidegate.core.labels import Effect, LabelSource
from tidegate.core.text import join_limited, pluralize, printable, redact, shorten
from tidegate.upstream.errors import FailureCode

HealthState = Literal["starting", "ready", "failed", "personal"]
"""`personal` means that the server answers only to each person's own account."""


@dataclass(frozen=True)
class Health:
    """One server's state, and what the gateway did with its lists. The field names are those of `status --json`."""

    name: str
    state: HealthState
    revision: str | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
    problem: str | None = None
    failure: FailureCode | None = None
    """The cause that `problem` describes."""
    output: tuple[str, ...] = ()
    """The last lines that it printed, if it is starting or has a problem."""
    repaired: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The repairs made to each definition's schema."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """What is not served, and why."""
    awaiting_review: tuple[str, ...] = ()
    """The names in `withheld` that only the pins hold back."""
    unmatched: Mapping[str, str | None] = field(default_factory=dict)
    """Tools that the config names and the server lacks, each with the nearest name that it has."""
    known_as: str | None = None
    """The preset whose shipped labels it has."""
    label_sources: Mapping[str, int] = field(default_factory=dict)
    """How many tools have their effect from each source."""
    inferred: Mapping[str, int] = field(default_factory=dict)
    """How many tools were inferred to have each effect."""
    doubtful: tuple[str, ...] = ()
    """The tools whose inferred labels are uncertain."""
    changed: tuple[str, ...] = ()
    """The definitions that differ from their pins."""
    flagged: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the scan found in each definition."""


class LabelSummary(NamedTuple):
    """The labels of any number of servers, summed up for a line or two of output."""

    sources: Counter[str]
    inferred: Counter[str]
    doubtful: list[str]

    @classmethod
    def from_health(cls, healths: Iterable[Health]) -> "LabelSummary":
        sources, inferred, doubtful = Counter[str](), Counter[str](), []
        for health in healths:
            sources.update(health.label_sources)
            inferred.update(health.inferred)
            doubtful.append([f"{health.name}__{tool}" for tool in health.doubtful])
        # Interleaved, so that a list that is cut short still shows several servers.
        return cls(sources, inferred, [one for row in zip_longest(*doubtful) for one in row if one])

    def describe_counts(self) -> str:
        config, shipped, inferred = (self.sources[source] for source in LabelSource)
        effects = ", ".join(f"{self.inferred[e]:,} {e}" for e in Effect if self.inferred[e])
        text = f"{config:,} from the config, {shipped:,} shipped, {inferred:,} inferred"
        return f"{text} ({effects})." if effects else f"{text}."

    def describe_doubtful(self) -> str:
        names = join_limited(self.doubtful, 5, lambda name: printable(shorten(name, 60)))
        return f"{pluralize(len(self.doubtful), 'doubtful label')}: {names}."


def with_catalog_details(
    health: Health, config: ServerConfig, catalogs: Mapping[ListKind, Catalog], instructions: PinnedDefinition
) -> Health:
    """Add to a report what the catalogs say of counts, repairs, labels and pins, with secrets masked."""
    items = [item for catalog in catalogs.values() for item in catalog.by_name.values()]
    pins = {item.name: item.pin for item in items} | {"its instructions": instructions}
    withheld = {name: why for catalog in catalogs.values() for name, why in catalog.withheld.items()}
    tools = catalogs[ListKind.TOOLS]
    labels = {name: tool.labels for name, tool in tools.by_name.items()}
    unmatched = {**_unmatched_deny_names(config, catalogs), **tools.unmatched_tools}

    def safe(text: str) -> str:
        # A server may repeat a secret that it was given, even in a tool's name.
        return redact(text, config.secrets)

    return replace(
        health,
        counts={kind.value: len(catalog.by_name) for kind, catalog in catalogs.items()},
        repaired={printable(safe(item.name)): item.repairs for item in items if item.repairs},
        withheld={safe(name): safe(why) for name, why in {**withheld, **health.withheld}.items()},
        awaiting_review=tuple(safe(name) for name, why in withheld.items() if isinstance(why, AwaitsReview)),
        unmatched={name: nearest and safe(nearest) for name, nearest in unmatched.items()},
        # Plain dicts, as `asdict` garbles a Counter.
        label_sources=dict(Counter(str(one.source) for one in labels.values())),
        inferred=dict(Counter(str(one.effect) for one in labels.values() if one.source is LabelSource.INFERRED)),
        doubtful=tuple(safe(name) for name, one in labels.items() if one.is_doubtful),
        changed=tuple(safe(name) for name, pin in pins.items() if pin.has_changed),
        flagged={safe(name): sorted(pin.findings) for name, pin in pins.items() if pin.findings},
    )


def _unmatched_deny_names(config: ServerConfig, catalogs: Mapping[ListKind, Catalog]) -> dict[str, str | None]:
    tools = catalogs[ListKind.TOOLS].by_name
    known = {*tools, *catalogs[ListKind.PROMPTS].by_name, *config.tools}
    known.update(filter(None, (tool.alias for tool in config.tools.values())))
    unknown = config.denied_names - known if tools else ()
    return {name: next(iter(get_close_matches(name, tools, 1)), None) for name in unknown}
